# Li et al.'s consistency training with a small frozen encoder. li_table.py varies it.
task:
  name: nli
  encoder: sentence-transformers/all-MiniLM-L6-v2
  pairing: siamese
  rules: li
  data:
    train: {path: data/nli/snli_train.jsonl.gz, limit: 8000}
    validation: {path: data/nli/snli_dev.jsonl.gz, limit: 3000}
    test: {path: data/nli/snli_test.jsonl.gz, limit: 3000}
    unlabelled: data/nli/coco_triples_train.jsonl.gz
    validation_triples: data/nli/coco_triples_dev.jsonl.gz
    test_triples: data/nli/coco_triples_test.jsonl.gz
space:
  loss: [none, soft]
  exploration: exhaustive
  integration: static
  logic: product
  implication: residuum
  penalty: log
  weight: {log: [0.03, 3]}
  lr: {log: [3e-4, 3e-3]}
search: {algorithm: grid, per_cell: 8, seed: 0}
confirm: {seeds: 3}
train: {epochs: 8, warmup_epochs: 3, batch_size: 64, select: best}
