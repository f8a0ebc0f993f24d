# Needs the extra box2d.
env: BipedalWalker-v3
algo: {name: sac, lr: 7e-4, gamma: 0.98, tau: 0.02}
replay: {capacity: 300000, warmup: 10000}
steps: 500000
eval: {every: 20000}
