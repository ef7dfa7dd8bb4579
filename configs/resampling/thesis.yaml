# Figure 8.3 and Table 13.1 of the thesis.
data_sets: 5
counts: [50, 100, 250, 500, 745]
flat_rate: {so3: 0.577, s3: 0.00005}
