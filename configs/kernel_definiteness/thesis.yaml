# Section 8.4.2 of the thesis.
counts: [100]
trials: 10
rate_count: 50
