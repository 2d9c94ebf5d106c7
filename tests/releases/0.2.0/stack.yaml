# One run on each backend, a command, a paused run, a finished one and a finished sweep,
# and a stage that follows each of those.
config:
  gcp:project: acme-ml-dev
  gcp:region: us-central1
  tuneup:cluster: {kind: gke, name: training}
  tuneup:forbid_stopping: true
  tuneup:releases: {support: {from: finished-82b23086, serve: {gpu: l4}}}
  tuneup:runs:
    job:
      model: ./model
      data: {train: rows.jsonl}
      lora: {rank: 4}
      train: {max_steps: 8, learning_rate: 0.01}
      compute: {gpu: auto, spot: true}
    jobset:
      model: google/gemma-2-9b-it
      data: {train: "gs://acme-reviews/rows.jsonl"}
      export: {merged: true}
      compute: {backend: jobset, gpu: a100-80, nodes: 2}
    tfjob:
      command: [python, -m, launcher]
      args: ["--output_dir=${tuneup.output}"]
      reads: ["gs://acme-reviews/"]
      roles: {master: {}, ps: {}}
      compute: {backend: tfjob, deadline: 6h}
    vertex:
      model: google-bert/bert-base-cased
      task: classification
      data: {train: "hf://stanfordnlp/imdb"}
      lora: false
      compute: {backend: vertex, gpu: l4}
    paused:
      model: google/gemma-2-9b-it
      data: {train: "gs://acme-reviews/rows.jsonl"}
      paused: true
    finished:
      model: ./model
      data: {train: rows.jsonl}
    stage:
      from: finished
      data: {train: rows.jsonl}
    sweep:
      model: ./model
      data: {train: rows.jsonl}
      sweep: {lora.rank: [4, 8]}
    after-sweep:
      from: sweep
      data: {train: rows.jsonl}
      paused: true
