env: CartPole-v1
algo: dqn
steps: 50000
