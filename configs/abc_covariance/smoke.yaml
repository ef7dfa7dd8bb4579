methods: [cholesky]
candidates: 2
rounds: 2
steps: 2
data_sets: 2
samples: 20
particles: 3
