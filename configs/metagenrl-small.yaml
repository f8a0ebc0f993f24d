# Meta-trains an objective on 2 cores: docs/metagenrl.md. metagenrl-test.yaml then tries it on another env.
name: metagenrl-small
population:
  - {env: Pendulum-v1, agents: 2}
  - {env: InvertedPendulum-v5, agents: 2}
algo:
  name: metagenrl
  hidden: [64, 64]
  batch_size: 32
  inner_lr: 3e-3
  anneal_updates: 5000
  saturation_penalty: 0.1
  reset_chance: 1e-4
steps: 60000
topology: {learners: 2}
eval: {every: 2000, episodes: 3}
log: {every: 2000}
