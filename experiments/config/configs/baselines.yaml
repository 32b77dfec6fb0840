# The unoptimized agents on the fresh seeds. --gif adds a replay of each episode.
tasks: [babyai/goto, babyai/pickup, babyai/open, babyai/putnext, babyai/pick_up_seq_go_to]
test_inference_seeds: 2-7
sampling: {temperature: 0.6, max_tokens: 8092}  # as the authors' code sends them
optimizer: none
conditions:
  SPA plain: {prompts: plain}
  SPA guided: {prompts: guided}
  RobustCoT history 16 plain: {agent: robust-cot, history: 16, prompts: plain}
  RobustCoT history 16 guided: {agent: robust-cot, history: 16, prompts: guided}
  RobustCoT history 1 plain: {agent: robust-cot, history: 1, prompts: plain}
  RobustCoT history 1 guided: {agent: robust-cot, history: 1, prompts: guided}
