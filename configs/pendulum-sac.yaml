# What `make train` runs. Every other key has its default: see docs/configuration.md.
env: Pendulum-v1
algo: sac
steps: 12000
