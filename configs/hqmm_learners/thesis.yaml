# Figure 4.3 and sections 12.1 to 12.4 of the thesis.
sizes: [[2, 1], [5, 1], [5, 3], [6, 6]]
epochs: 60
givens_epochs: 30
tuned: # Table 12.1
  hmm_2_1: [0.95, 0.99]
  hmm_4_6: [0.95, 0.96]
  hmm_5_1: [0.55, 0.96]
  hmm_5_2: [0.95, 0.98]
  hmm_5_6: [0.95, 0.99]
