defaults:
  - _self_
  - preset: default
  - optional kernel_definiteness@_global_: ${preset}

seed: 0
manifolds: [s3, so3, spd]
sizes: [100, 300, 750]
trials: 3
rates: 25 # from 0.001 to 10
spd_spread: 2.0 # matrices are expm(spread * a symmetrised normal matrix)
