# Several of each service, with prioritized replay. On a small machine the default topology is faster.
env: Pendulum-v1
algo: td3
steps: 20000
replay: {prioritized: true}
topology: {mode: sync, samplers: 2, learners: 2, shards: 2}
