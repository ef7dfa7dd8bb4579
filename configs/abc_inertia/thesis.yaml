steps: 100
# No rigid body has these moments, since the first exceeds the sum of the others.
physical: false
moments: [0.1, 0.01, 0.001]
