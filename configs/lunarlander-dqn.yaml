# Needs the extra box2d. With a shorter horizon or a larger replay it learns to hover.
env: LunarLander-v3
algo: {name: dqn, hidden: [256, 256], batch_size: 128, gamma: 0.995, n_step: 1, target_period: 250}
replay: {capacity: 100000, updates_per_step: 0.25}
steps: 300000
eval: {every: 20000}
