# Needs the extra mujoco. A step costs 1 above 3.2 m/s, and an episode has 1,000.
env: headrace.tasks:HalfCheetahSpeedLimit-v0
algo: {name: sac-lagrangian, cost_limit: 25}
replay: {warmup: 5000}
steps: 300000
eval: {every: 10000}
