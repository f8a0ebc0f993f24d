# Meta-trains an objective on one core: docs/metagenrl.md. metagenrl-test.yaml then tries it on another env.
name: metagenrl-small
population:
  - {env: InvertedPendulum-v5, agents: 2}
  - {env: HalfCheetah-v5, agents: 2}  # with one action in each env, the objective would learn to favour the bounds
algo:
  name: metagenrl
  hidden: [64, 64]
  batch_size: 32
  n_step: 3
  gamma: 0.95  # with the wide noise, so that one action makes a difference to the next value
  exploration: {sigma: 0.4}
  saturation_penalty: 0.1  # a policy that is stuck at its bounds gives no meta-gradient
  anneal_updates: 3000
  reset_chance: 1e-4  # nor does one that has solved its task
  groups:
    objective:
      clip: 1e-3  # every gradient is clipped, so each agent counts alike, whatever its rewards' scale
      lr_schedule: linear
steps: 200000
replay: {capacity: 10000}
topology: {mode: single}  # updates this small gain little from more processes
sampler: {chunk: 250, weights_every: 250}
eval: {every: 2000, episodes: 2}
log: {every: 2000}
