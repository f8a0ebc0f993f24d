# For an env that connects from outside: docs/gateway.md. These are Pendulum-v1's spaces.
env:
  observation_space: {type: box, low: [-1, -1, -8], high: [1, 1, 8]}
  action_space: {type: box, low: [-2], high: [2]}
algo: sac
steps: 20000
