# Only noise that persists swings the car up to the flag.
env: MountainCarContinuous-v0
algo:
  name: td3
  hidden: [64, 64]
  n_step: 5
  exploration: {kind: ou, sigma: 0.5}
preprocess: {observation: normalize}
replay: {updates_per_step: 0.5}
steps: 40000
