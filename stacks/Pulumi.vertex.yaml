# All of BERT tuned on IMDb, as a Vertex AI custom job on one V100. It needs no cluster. Replace
# CHANGE-ME. docs/runs.md shows how to follow its log.
config:
  gcp:project: CHANGE-ME
  gcp:region: us-central1
  tuneup:runs:
    imdb:
      model: google-bert/bert-base-cased
      task: classification
      data: {train: "hf://stanfordnlp/imdb"}
      lora: false
      train: {epochs: 1, batch_size: 16, learning_rate: 0.00002, max_length: 128}
      compute: {backend: vertex, gpu: v100, machine: n1-standard-8, deadline: 4h}
