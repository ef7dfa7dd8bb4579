dimension: 2
width: 8
batch_size: 8
updates: 3
epochs: 2
