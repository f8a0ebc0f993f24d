# The best policy holds the throttle at 0.5, for a return of 25.
env: headrace.tasks:Throttle-v0
algo: {name: fac, cost_limit: 12.5}
steps: 40000
