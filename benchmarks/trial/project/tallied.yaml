env: tallied:Tallied-v0
steps: 1e9
replay: {updates_per_step: 0.25, warmup: 200}
