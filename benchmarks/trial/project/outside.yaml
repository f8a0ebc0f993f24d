env:
  observation_space: {type: box, low: [-1, -1, -8], high: [1, 1, 8]}
  action_space: {type: box, low: [-2], high: [2]}
algo: {name: sac, hidden: [32, 32]}
replay: {warmup: 200}
