data: {train_sequences: 2, validation_sequences: 1, test_sequences: 2, length: 200, piece_length: 50, burn_in: 5, test_burn_in: 20}
generators: [clock, jaeger_clock]
hmm_states: {clock: [2], jaeger_clock: [2]}
training: {epochs: 3, restarts: 1, hmm_epochs: 3, hmm_restarts: 1}
