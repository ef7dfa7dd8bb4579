# The thesis has no Garnets. Castro et al. (2021) average over 100 random policies.
policies: 100
