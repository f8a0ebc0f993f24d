# Needs the extra mujoco. The settings of Haarnoja et al. 2018.
env: Walker2d-v5
algo: {name: sac, lr: 3e-4}
replay: {warmup: 10000}
steps: 1e6
eval: {every: 20000}
