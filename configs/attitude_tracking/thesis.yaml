# The thesis has no such experiment, so this is only a larger run.
particles: [16, 32, 64, 128, 256]
trials: 50
