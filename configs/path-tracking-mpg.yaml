# The model is biased on purpose, so the data takes over early. For the baselines, see benchmarks/model.py.
env: headrace.tasks:PathTracking-v0
algo:
  name: mpg
  model: headrace.tasks.path_tracking.model:step
  horizon: 10
  all_actions: true
  mix_updates: 600
  hidden: [128, 128]
  lr: 3e-4
preprocess:
  observation: scale
  observation_scale: [1, 1, 2, 1, 2.4, 0.000833]
  reward: scale
  reward_scale: 0.01
sampler: {envs: 8}
replay: {updates_per_step: 0.25, warmup: 3000}
steps: 27000
eval:
  every: 2000
  info: [lateral_error, heading_error, speed_error]
  milestones: [-100, -30, -10]
