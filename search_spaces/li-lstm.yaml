# Li et al.'s M with a BiLSTM trained from scratch, on 20% of SNLI and MultiNLI.
#
# Li et al. use 1, 5, 20 and 100% of the labels. For 1%:
#   --set task.data.train.0.fraction=0.01 --set task.data.train.1.fraction=0.01
# For M,U and M,U,T, add the triples and the group weights of li-mut.
task:
  name: nli
  encoder: lstm
  pairing: siamese
  hidden: 128
  dropout: 0.2
  max_length: 128
  rules: li
  data:
    train:
      - {hub: stanfordnlp/snli, split: train, fraction: 0.2}
      - {hub: nyu-mll/multi_nli, split: train, fraction: 0.2}
    # MultiNLI's test labels are not public, so its mismatched validation set stands in.
    validation:
      - {hub: stanfordnlp/snli, split: validation}
      - {hub: nyu-mll/multi_nli, split: validation_matched}
    test:
      - {hub: stanfordnlp/snli, split: test}
      - {hub: nyu-mll/multi_nli, split: validation_mismatched}
space:
  loss: [none, soft]
  exploration: exhaustive
  integration: static
  logic: product
  implication: residuum
  penalty: log
  lr: {log: [1e-4, 1e-3]}
  group_weights:
    symmetry: {labelled: {log: [1e-6, 1]}}
search: {algorithm: optuna, trials: 12, seed: 0}
train:
  epochs: 8
  warmup_epochs: 5
  warmup_lr: 1e-3
  schedule: linear
  schedule_warmup: 0.1
  select: best
  batch_size: 64
