methods: [systematic]
particles: [16]
reference_particles: 200
trials: 2
steps: 10
