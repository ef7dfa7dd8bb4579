steps: 100
