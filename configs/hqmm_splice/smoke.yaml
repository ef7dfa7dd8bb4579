folds: 2
states: [2]
ranks: [1]
hmm_states: [2]
positional_sizes: []
training: {epochs: 3, restarts: 1, hmm_epochs: 3, hmm_restarts: 1}
