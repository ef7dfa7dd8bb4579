# Figure 4.5 of the thesis.
drop_ambiguous: true
states: [2, 4, 6, 8]
ranks: [1, 2, 4, 6]
hmm_states: [2, 4, 6, 8]
positional_sizes: []
training:
  learner: rosm
  epochs: 40
  patience: null
  restarts: 1
  hmm_epochs: 500
  hmm_patience: null
  tuned: # Table 12.1
    splice_2_1: [0.70, 0.90]
    splice_2_2: [0.85, 0.92]
    splice_2_6: [0.85, 0.92]
    splice_4_1: [0.90, 0.92]
    splice_4_4: [0.90, 0.90]
    splice_6_4: [0.70, 0.90]
    splice_8_1: [0.90, 0.90]
