# Needs the extra box2d.
env: LunarLander-v3
algo: {name: dqn, batch_size: 128, lr: 6e-4}
replay: {capacity: 100000, updates_per_step: 0.5}
steps: 150000
