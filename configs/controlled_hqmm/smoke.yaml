train_episodes: 30
validation_episodes: 30
test_episodes: 30
length: 10
models: [controlled_hqmm]
restarts: 1
epochs: 5
