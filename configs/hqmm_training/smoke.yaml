data: {train_sequences: 2, validation_sequences: 1, test_sequences: 2, length: 200, piece_length: 50, burn_in: 5, test_burn_in: 20}
epochs: 3
