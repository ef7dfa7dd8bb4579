states: [3]
mdps: 2
policies: 2
online: {states: 3, steps: 100, noises: [0.0, 0.5]}
