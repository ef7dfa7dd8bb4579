manifolds: [so3]
counts: [30]
trials: 2
rate_count: 3
