# The paper's population. docs/performance.md says what it would take; it has not been trained to the end here.
name: metagenrl-paper
population:
  - {env: LunarLanderContinuous-v3, agents: 10}
  - {env: HalfCheetah-v5, agents: 10}
algo: metagenrl
steps: 700000
replay: {warmup: 10000}
eval: {every: 10000, episodes: 5}
log: {checkpoint_seconds: 60}
