# Chapter 5 has no experiments. The clock gets the data and the Baum-Welch budget of section 4.4.
length: 300
clock: { train_sequences: 200, hmm_states: [2, 4, 8, 16, 32], hmm_epochs: 600 }
noom: { states: [1, 2, 3, 4, 5], length: 12 }
negativity: { train_sequences: [1, 10, 100, 1000], trials: 50 }
