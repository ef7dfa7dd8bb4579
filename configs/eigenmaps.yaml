defaults:
  - _self_
  - preset: default
  - optional eigenmaps@_global_: ${preset}

seed: 0
discount: 0.9
exploration: 0.2 # the share of random actions in the otherwise optimal policy
dimension: 5
bandwidth: null # the median distance
normalization: symmetric # or random_walk
observation: one_hot # or coordinates
hidden: 128 # in each of two layers
batch_size: 64
learning_rate: 0.003
decay: 0.9 # of the learning rate, in each epoch
updates: 200 # in an epoch
epochs: 30
