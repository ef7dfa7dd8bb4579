# The thesis learns no eigenmap of a grid. These are the batch and width of its Table 14.2.
batch_size: 128
hidden: 256
