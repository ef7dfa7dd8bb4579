dimension: 2
hidden: 8
batch_size: 8
updates: 3
epochs: 2
