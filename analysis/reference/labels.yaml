# The gain from constraints against the number of labelled SNLI pairs, under two sets of rules.
task:
  name: nli
  encoder: sentence-transformers/all-MiniLM-L6-v2
  pairing: siamese
  data:
    train: {path: data/nli/snli_train.jsonl.gz}
    validation: {path: data/nli/snli_dev.jsonl.gz, limit: 3000}
    test: {path: data/nli/snli_test.jsonl.gz, limit: 3000}
ablate:
  task.data.train.limit: [500, 2000, 8000]
  task.rules: [minervini, li]
space:
  loss: [none, soft, binary]
  exploration: sampling
  samples: 10
  integration: [static, monotone]
  weight: {log: [0.1, 10]}
  dual_lr: {log: [1e-3, 1]}
  lr: {log: [3e-4, 1e-2]}
search: {trials: 12}
confirm: {seeds: 3}
train: {epochs: 8, batch_size: 64}
