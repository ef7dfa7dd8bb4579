seed: 0
preset: default
steps: 6
drift: 0.0
agent: walker
task: line
pause: 0.0
