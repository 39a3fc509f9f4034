# Song and Lee's STE grid: all 40 cells and the baseline, tuned equally, then 10 seeds each.
task: {name: ste, train_size: 6000, eval_size: 1000}
space:
  loss: [none, binary, real]
  exploration: [top1, sampling]
  samples: [1, 5, 10]
  integration: [static, monotone, proj_sup, proj_con, proj_both]
  weight: {log: [0.01, 3]}
  dual_lr: {log: [1e-4, 1e-1]}
  lr: {log: [3e-3, 3e-2]}
objective: {beta: 1}
search: {algorithm: grid, per_cell: 8, seed: 0}
confirm: {per: cell, top: 1, seeds: 10}
train: {epochs: 6, select: best, batch_size: 64, clip_norm: 1}
