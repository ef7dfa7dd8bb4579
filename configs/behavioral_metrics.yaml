defaults:
  - _self_
  - preset: default
  - optional behavioral_metrics@_global_: ${preset}

seed: 0
discount: 0.9
states: [5, 10, 20] # of the Garnets
actions: 4
mdps: 10
policies: 5 # random ones, for each MDP
epsilon: 0.1 # of the Sinkhorn metric
online:
  states: 10
  samples: 4 # transitions from each state in a step
  steps: 5000
  noises: [0.0, 0.1, 0.25, 0.5, 1.0] # deviations of the rewards
