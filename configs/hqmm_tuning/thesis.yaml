# The default schedule is that of section 12.2 of the thesis. This is a size in its Table 12.1.
states: 5
rank: 2
