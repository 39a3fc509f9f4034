# Li et al.'s two stages with the whole encoder trained, on a BERT small enough for 2 cores.
task:
  name: nli
  encoder: google/bert_uncased_L-2_H-128_A-2
  pairing: cross
  finetune: true
  rules: li
  data:
    train: {path: data/nli/snli_train.jsonl.gz, limit: 8000}
    validation: {path: data/nli/snli_dev.jsonl.gz, limit: 3000}
    test: {path: data/nli/snli_test.jsonl.gz, limit: 3000}
space:
  loss: [none, soft]
  exploration: exhaustive
  integration: static
  logic: product
  implication: residuum
  penalty: log
  weight: {log: [0.03, 3]}
  lr: {log: [3e-5, 3e-4]}
objective: {beta: 0.3}
search: {algorithm: grid, per_cell: 8, seed: 0}
confirm: {seeds: 3}
train:
  epochs: 5
  warmup_epochs: 3
  warmup_lr: 3e-4
  schedule: linear
  schedule_warmup: 0.1
  select: best
  batch_size: 32
  clip_norm: 1
