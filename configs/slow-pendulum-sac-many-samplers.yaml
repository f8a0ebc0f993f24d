# For a simulator that takes 10 ms a step. 16 samplers make about 1,500 steps a second, so one update
# for every 5 steps is what a learner can keep up with. In containers, scale the sampler service to 16.
env: headrace.envs.slow:SlowPendulum-v0
algo: sac
steps: 30000
replay:
  updates_per_step: 0.2
  warmup: 3200  # one whole episode from each sampler
  slack: 1024  # a chunk from each
topology: {samplers: 16}
eval: {every: 10000, episodes: 5}
