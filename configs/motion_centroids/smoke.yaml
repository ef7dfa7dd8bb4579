methods: [centroid, mean]
scenes: 2
seconds: 2
expert_samples: 8
