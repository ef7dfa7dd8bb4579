studies: [hankel]
hankel_length: 2
length: 20
test_sequences: 20
epochs: 3
clock: { train_sequences: 20, hmm_states: [2], hmm_epochs: 3, spectral_sequences: 20 }
noom: { states: [1], length: 4, restarts: 2, steps: 20 }
negativity: { train_sequences: [20], trials: 2, search_length: 5 }
