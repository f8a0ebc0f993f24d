# A new agent learns with the frozen objective of metagenrl-small.yaml, on an env that none of its agents saw.
env: InvertedDoublePendulum-v5
algo:
  name: metagenrl
  objective_from: runs/metagenrl-small
  hidden: [64, 64]
  batch_size: 32
  n_step: 3
  gamma: 0.95
  exploration: {sigma: 0.4}
  saturation_penalty: 0.1
steps: 30000
replay: {capacity: 10000}
eval: {every: 2000, episodes: 5}
