# The model is biased on purpose. `--set algo.gradient=model` and `data` are the baselines.
env: headrace.tasks:PathTracking-v0
algo: {name: mpg, model: headrace.tasks.path_tracking.model:step, hidden: [128, 128], lr: 3e-4}
preprocess:
  observation: scale
  observation_scale: [1, 1, 2, 1, 2.4, 0.000833]
  reward: scale
  reward_scale: 0.01
sampler: {envs: 8}
replay: {updates_per_step: 0.25, warmup: 3000}
steps: 83000
eval:
  every: 1000
  info: [lateral_error, heading_error, speed_error]
  milestones: [-100, -30, -10]
