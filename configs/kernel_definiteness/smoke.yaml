manifolds: [so3]
sizes: [30]
trials: 2
rates: 3
