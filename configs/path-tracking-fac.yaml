# A step costs 1 when the car is over 0.2 m from the lane's middle. Most episodes start outside it.
env: {id: headrace.tasks:PathTracking-v0, kwargs: {lane: 0.2}}
algo: {name: fac, cost_limit: 8, hidden: [128, 128], gamma: 0.98, temperature: 0.1}
preprocess: {observation: scale, observation_scale: [1, 1, 2, 1, 2.4, 0.000833]}
sampler: {envs: 8}
replay: {updates_per_step: 0.25, warmup: 3000}
steps: 80000
eval: {every: 10000, episodes: 30, info: [lateral_error, heading_error, speed_error]}
