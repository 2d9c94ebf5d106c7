model: ./model
data: {train: rows.jsonl}
lora: {rank: 4, dropout: 0} # dropout's random numbers differ between machines
train:
  max_steps: 20
  batch_size: 4
  learning_rate: 0.02
  precision: fp32
  best: {by: loss, every_steps: 4}
evaluate: {samples: 1, max_new_tokens: 8, exact_match: true}
checkpoint: {keep: 1}
device: cpu
output: checkpoint
