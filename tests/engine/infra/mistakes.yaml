# Stack files with one realistic mistake each. `config` is merged over a valid stack whose one run,
# `reviews`, takes the keys under `run`. The refusal must have the key, the value and the remedy.
a misspelt key:
  run: {lora: {rnak: 8}}
  refusal: [lora.rnak = 8, "Did you mean rank?"]
a placeholder left in:
  config: {"gcp:project": CHANGE-ME}
  refusal: ['gcp:project = "CHANGE-ME"', your own value]
a zone for a region:
  config: {"gcp:region": us-central1-a}
  refusal: ['gcp:region = "us-central1-a"', such as us-central1]
a GPU that comes in two sizes:
  run: {compute: {gpu: A100}}
  refusal: ['compute.gpu = "A100"', "Did you mean a100-40 or a100-80?"]
a run name too long for its pods' names:
  config:
    tuneup:runs:
      gemma-2-9b-it-on-the-reviews-of-the-last-quarter-second-attempt:
        {model: google/gemma-2-9b-it, data: {train: "gs://acme-reviews/rows.jsonl"}}
  refusal: [tuneup:runs.gemma-2-9b-it-on-the-reviews, 1 to 40]
two GPUs on a machine that has one:
  run: {compute: {gpus: 2, machine: g2-standard-4}}
  refusal: ['compute.machine = "g2-standard-4"', g2-standard-24]
all of a machine's memory:
  run: {compute: {machine: g2-standard-4, memory: 16Gi}}
  refusal: ['compute.memory = "16Gi"', under 13Gi]
bf16 on a V100:
  run: {train: {precision: bf16}, compute: {gpu: v100}}
  refusal: ['train.precision = "bf16"', l4 or a100-40]
a V100 with the CUDA 13 image:
  config: {"tuneup:image": {variant: cuda}}
  run: {compute: {gpu: v100}}
  refusal: ['compute.gpu = "v100"', tuneup:image.variant]
one H100 on demand:
  run: {compute: {gpu: h100}}
  refusal: [compute.spot = false, flex_start or reservation]
flex-start for a fortnight:
  run: {compute: {flex_start: true, deadline: 14d}}
  refusal: ['compute.deadline = "14d"', 7d or less]
two nodes in a plain Job:
  run: {compute: {backend: job, nodes: 2}}
  refusal: [compute.nodes = 2, Remove compute.backend]
a restart policy that would count preemptions:
  run: {pod: {spec: {restartPolicy: OnFailure}}}
  refusal: ['restartPolicy = "OnFailure"', compute.retries]
the host's network, which bypasses the grants:
  run: {pod: {spec: {hostNetwork: true}}}
  refusal: [pod.spec.hostNetwork = true, Remove it]
the volume for shared memory removed:
  run: {pod: {spec: {volumes: null}}}
  refusal: ['volumeMounts = "shm"', spec.volumes]
an image that would not be pinned:
  run: {pod: {spec: {containers: [{name: trainer, image: "trainer:latest"}]}}}
  refusal: ['image = "trainer:latest"', tuneup:image.prebuilt]
data under Vertex AI's mount:
  run: {data: {train: /gcs/acme-reviews/rows.jsonl}, compute: {backend: vertex}}
  refusal: ['data.train = "/gcs/acme-reviews/rows.jsonl"', heck the path]
a model too large for its GPU:
  run: {compute: {gpu: t4}}
  refusal: ['compute.gpu = "t4"', quantize]
a length too long for its GPU:
  run: {train: {max_length: 8192}}
  refusal: [tuneup:runs.reviews, max_length]
too little disk for the weights:
  run: {compute: {disk: 10Gi}}
  refusal: ['compute.disk = "10Gi"', Gi]
a LoRA target of another architecture:
  run: {lora: {targets: [query_key_value]}}
  refusal: [lora.targets, query_key_value, q_proj]
a model that does not exist:
  run: {model: acme/absent}
  refusal: ['model = "acme/absent"', name]
a gated model with no token:
  run: {model: acme/gated-llama}
  refusal: ['model = "acme/gated-llama"', /acme/gated-llama, hf_token]
data that is not in its bucket:
  run: {data: {train: "gs://acme-reviews/row.jsonl"}}
  refusal: ['data.train = "gs://acme-reviews/row.jsonl"', heck]
a row that is cut off:
  run: {data: {train: cut-off.jsonl}}
  refusal: ['data.train = "cut-off.jsonl"', "cut-off.jsonl:2"]
a column that the data lacks:
  run: {data: {train: "gs://acme-reviews/rows.jsonl", columns: {text: review}}}
  refusal: [review, text]
a deadline beyond the budget:
  run: {max_cost: 5}
  refusal: [max_cost = 5, compute.deadline]
no quota in the region:
  config: {"gcp:region": us-west4}
  refusal: ['compute.gpu = "l4"', quota, us-west4]
a GPU that the cluster cannot get:
  config: {"tuneup:cluster": {name: cramped}}
  run: {compute: {gpu: a100-80}}
  refusal: ['compute.gpu = "a100-80"', pool]
a cluster without Workload Identity:
  config: {"tuneup:cluster": {name: without-identity}}
  refusal: ['cluster.name = "without-identity"', --workload-pool]
no JobSet controller:
  run: {compute: {nodes: 2}}
  refusal: ['compute.backend = "jobset"', install.jobset]
a Secret that is not there:
  config: {"tuneup:hf_secret": {name: hf-secret}, "tuneup:namespace": {name: default, create: false}}
  refusal: ['hf_secret.name = "hf-secret"', Create it]
node settings on Autopilot:
  config: {"tuneup:cluster": {name: new, create: true, autopilot: true, gpu_zones: [us-central1-a]}}
  refusal: ["tuneup:cluster", Remove gpu_zones]
a date that Pulumi would rewrite:
  run: {version: 2026-01-02}
  refusal: [version, uote]
