# The model's pendulum is 30% too heavy.
env: Pendulum-v1
algo:
  name: mpg
  model: {id: headrace.tasks.pendulum_model:step, kwargs: {mass: 1.3}}
steps: 10000
eval: {every: 500, milestones: [-200]}
