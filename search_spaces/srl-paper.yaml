# Song and Lee's SRL set-up: all 65 algorithms on frozen RoBERTa-base, with 3% of OntoNotes labelled.
#
# OntoNotes is licensed by the LDC, so bring your own copy of its CoNLL-2012 folders. Put them in
# ./conll-2012, or name each of the four, as in
#   --set task.data.train.path=FOLDER --set task.data.unlabelled.path=FOLDER
# The unlabelled 3% shares no sentence with the labelled. The ranges and the training length are ours.
task:
  name: srl
  encoder: FacebookAI/roberta-base
  head: mlp
  data:
    train: {path: conll-2012/train, fraction: 0.03}
    unlabelled: {path: conll-2012/train, fraction: 0.03}
    validation: {path: conll-2012/development}
    test: {path: conll-2012/test}
space:
  loss: [none, soft, binary, real]
  exploration: [top1, sampling, exhaustive]
  samples: [1, 5, 10]
  integration: [static, monotone, proj_sup, proj_con, proj_both]
  weight: {log: [0.01, 3]}
  dual_lr: {log: [1e-4, 0.1]}
  lr: {log: [1e-3, 1e-2]}
search: {algorithm: grid, per_cell: 3, seed: 0}
train: {epochs: 8, select: best, batch_size: 32}
