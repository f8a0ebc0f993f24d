# The speed is 20 times smaller than the position, and the reward comes late.
env: MountainCar-v0
algo: {name: dqn, gamma: 0.99, n_step: 5}
preprocess: {observation: normalize}
replay: {capacity: 50000, updates_per_step: 0.5}
steps: 100000
