# Section 8.4.2 of the thesis.
sizes: [100]
trials: 10
rates: 50
