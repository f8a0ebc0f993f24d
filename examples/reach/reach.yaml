env: {id: "arm:Arm", max_episode_steps: 50}
algo: {name: sac, hidden: [128, 128], gamma: 0.95, temperature: 0.1}
preprocess: {observation: normalize}
steps: 15000
