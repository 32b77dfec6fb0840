# The paper's smoke test: its whole protocol, as small as it goes.
env: babyai/goto
prompts: guided
protocol: paper
sampling: {temperature: 0.6, max_tokens: 8092}  # as the authors' code sends them
cycles: 2
bag_size: 6
analyzed: 3
pool_size: 6
test_seeds: 500-505
