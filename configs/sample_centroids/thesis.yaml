# Section 10.5.1: three seeds of its methods, and the pooled mean.
methods: [herding, pooled_mean, true_samples, density_median]
trials: 3
