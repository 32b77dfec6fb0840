# The paper's first game, as small as it goes. Allow half an hour on two CPU cores, with the embedded model.
env: babyai/goto
prompts: plain
max_steps: 24
max_episodes: 42
cycles: 2
test_seeds: 500-511
