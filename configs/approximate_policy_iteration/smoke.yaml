classes: 3
members: 2
sweeps: 3
rounds: 3
