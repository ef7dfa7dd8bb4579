# With --multirun, the study of docs/results.md: 33 runs at the CPU's size, without augmentation.
sac: {shift_pixels: 0}

hydra:
  sweeper:
    params:
      seed: 0,1,2
      agent: sac,dbc,dbc_beigemap,robust_dbc,robust_dbc_beigemap,mico,mico_beigemap,ksme,ksme_beigemap,rap,rap_beigemap
