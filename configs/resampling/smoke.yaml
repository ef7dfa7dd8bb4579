manifolds: [so3]
methods: [herding, ot, systematic]
data_sets: 2
points: {so3: 40}
counts: [10]
steps: 3
