# Figures 4.2 and 4.4 of the thesis, from one start each.
hqmm_sizes:
  hmm: [[2, 1], [3, 1], [4, 1], [5, 1], [6, 1], [5, 2], [5, 3], [5, 4], [5, 5], [5, 6], [4, 6], [6, 6]]
hmm_states:
  hmm: [2, 3, 4, 5, 6]
  stern_gerlach: [2, 3, 4, 5, 6]
  monras: [2, 3, 4, 5]
  clock: [2, 4, 8]
  jaeger_clock: [2, 4, 8]
training:
  learner: rosm
  patience: null
  restarts: 1
  hmm_epochs: 600
  hmm_patience: null
  tuned: # Table 12.1
    hmm_2_1: [0.95, 0.99]
    hmm_4_6: [0.95, 0.96]
    hmm_5_1: [0.55, 0.96]
    hmm_5_2: [0.95, 0.98]
    hmm_5_6: [0.95, 0.99]
