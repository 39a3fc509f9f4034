# Song and Lee's NLI set-up: all 65 algorithms on frozen RoBERTa-base, with 20% of SNLI.
#
# The encoder runs once, over four orderings of each pair: give it a GPU. The ranges and the training
# length are ours. The transitivity rule, R5, needs triples of your own (see docs/tasks.md):
#   --set task.data.unlabelled=train.jsonl --set task.data.validation_triples=dev.jsonl
task:
  name: nli
  encoder: FacebookAI/roberta-base
  pairing: cross
  rules: minervini
  data:
    train: {hub: stanfordnlp/snli, split: train, fraction: 0.2}
    validation: {hub: stanfordnlp/snli, split: validation}
    test: {hub: stanfordnlp/snli, split: test}
space:
  loss: [none, soft, binary, real]
  exploration: [top1, sampling, exhaustive]
  samples: [1, 5, 10]
  integration: [static, monotone, proj_sup, proj_con, proj_both]
  weight: {log: [0.1, 10]}
  dual_lr: {log: [1e-4, 0.1]}
  lr: {log: [3e-4, 3e-3]}
search: {algorithm: grid, per_cell: 3, seed: 0}
train: {epochs: 8, select: best, batch_size: 64}
