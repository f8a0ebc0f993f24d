# u − w·u² is largest at u = 1/(2w), so this weight lands just under the limit. For most tasks none is known.
env: headrace.tasks:Throttle-v0
algo: {name: sac-shaped, cost_weight: 1.05, cost_limit: 12.5}
steps: 20000
