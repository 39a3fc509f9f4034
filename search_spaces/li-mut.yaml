# Li et al.'s M,U,T: li-mu, with transitivity on unlabelled triples too.
#
# Li et al. use 1, 5, 20 and 100% of the labels. For 1%:
#   --set task.data.train.0.fraction=0.01 --set task.data.train.1.fraction=0.01
#
# Bring your own triples of captions of one MS-COCO image, with the columns first, second and third.
# Put them in ./coco-triples, or name each of the three, as in --set task.data.unlabelled=FILE
task:
  name: nli
  encoder: google-bert/bert-base-uncased
  finetune: true
  pairing: cross
  max_length: 128
  rules: li
  data:
    train:
      - {hub: stanfordnlp/snli, split: train, fraction: 0.05}
      - {hub: nyu-mll/multi_nli, split: train, fraction: 0.05}
    # MultiNLI's test labels are not public, so its mismatched validation set stands in.
    validation:
      - {hub: stanfordnlp/snli, split: validation}
      - {hub: nyu-mll/multi_nli, split: validation_matched}
    test:
      - {hub: stanfordnlp/snli, split: test}
      - {hub: nyu-mll/multi_nli, split: validation_mismatched}
    unlabelled: coco-triples/train.jsonl
    validation_triples: coco-triples/validation.jsonl
    test_triples: coco-triples/test.jsonl
space:
  loss: [none, soft]
  exploration: exhaustive
  integration: static
  logic: product
  implication: residuum
  penalty: log
  lr: [1e-5, 5e-6]
  group_weights:
    symmetry:
      labelled: {log: [1e-6, 1]}
      unlabelled: {log: [1e-6, 1]}
    transitivity: {unlabelled: {log: [1e-6, 1]}}
search: {algorithm: optuna, trials: 32, seed: 0}
# Three epochs on the labels alone, which all trials share, then three with the rules. The baseline
# has both stages too. In each, the learning rate rises for a tenth of the steps and then falls to 0.
train:
  epochs: 6
  warmup_epochs: 3
  warmup_lr: 3e-5
  schedule: linear
  schedule_warmup: 0.1
  select: best
  batch_size: 32
  eval_batch_size: 64
