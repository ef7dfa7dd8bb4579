methods: [herding, pooled_mean, true_samples, density_median]
trials: 2
samples: 4
dimension: 2
draws: 10
sweeps: {samples: [4], dimension: [2], draws: [10]}
