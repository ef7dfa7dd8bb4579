# The defaults are those of Figure 12.1 of the thesis, which shows three seeds for 10 epochs.
epochs: 10
