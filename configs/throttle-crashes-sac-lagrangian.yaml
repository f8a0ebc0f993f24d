# At most one episode in 20 may end in a crash. The best policy has a return of 7.0.
env: {id: headrace.tasks:Throttle-v0, kwargs: {crashes: true}, max_episode_steps: 20}
algo: {name: sac-lagrangian, cost_limit: 0.05}
steps: 40000
eval: {episodes: 500}
