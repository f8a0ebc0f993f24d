env: Acrobot-v1
algo: dqn
steps: 50000
