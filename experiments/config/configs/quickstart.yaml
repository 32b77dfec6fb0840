# A first result within five minutes on two CPU cores, with the embedded model.
env: greenhouse/default
agent: chat
history: 0
max_episodes: 60
cycles: 1
test_seeds: 500-519
