# The thesis defines these models and learns none. This is as much data as in its section 4.4.1.
train_episodes: 200
length: 300
