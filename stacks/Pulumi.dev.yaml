# LoRA on Gemma 2 9B with one L4, in an existing GKE cluster. Replace each CHANGE-ME.
config:
  gcp:project: CHANGE-ME
  gcp:region: us-central1
  tuneup:cluster: {kind: gke, name: CHANGE-ME}
  tuneup:workload_identity: impersonation
  # Gemma is gated. This takes the token from a Secret that exists. To let the stack make both,
  # remove these two keys and run: pulumi config set --secret tuneup:hf_token
  tuneup:namespace: {name: CHANGE-ME, create: false}
  tuneup:hf_secret: {name: hf-secret, key: HUGGING_FACE_TOKEN}
  tuneup:runs:
    gemma:
      model: google/gemma-2-9b-it
      data: {train: "gs://CHANGE-ME/prepared_data.jsonl"}
      lora: {rank: 8, alpha: 16, dropout: 0.1}
      train: {learning_rate: 0.0002, max_length: 512}
      export: {merged: true}
      compute: {gpu: l4}
