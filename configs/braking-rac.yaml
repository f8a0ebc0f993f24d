# Training starts on both sides of the safe region's edge. Evaluation starts where a stop 0.5 m from the wall is possible.
env: headrace.tasks:Braking-v0
algo: {name: rac, hidden: [64, 64]}
preprocess: {observation: normalize}
steps: 30000
eval: {env: {kwargs: {clearance: 0.5}}, episodes: 200}
