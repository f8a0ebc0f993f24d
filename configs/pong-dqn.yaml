# Needs the extra atari, 1.5 GB for replay, and days without a GPU. The network and preprocessing of Mnih et al. 2015.
env:
  id: ale_py:ALE/Pong-v5
  kwargs: {frameskip: 1, repeat_action_probability: 0}
  wrappers: [gymnasium.wrappers:AtariPreprocessing]
  max_episode_steps: 108000  # frames
  frame_stack: 4
algo:
  name: dqn
  hidden: [512]
  batch_size: 32
  lr: 1e-4
  lr_schedule: constant
  target_period: 250
  exploration: {floor: 0.01, fraction: 0.1}
replay: {capacity: 200000, warmup: 20000, updates_per_step: 0.25}
steps: 2e6
eval: {every: 100000, episodes: 5}
