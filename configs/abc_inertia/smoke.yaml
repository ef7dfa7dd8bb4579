methods: [cholesky]
candidates: 1
rounds: 2
steps: 2
data_sets: 2
particles: [3]
control_steps: 8
new_controls: 1
