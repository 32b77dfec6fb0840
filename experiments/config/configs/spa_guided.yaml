# The paper's five conditions for SPA, from guided prompts.
tasks: [babyai/goto, babyai/pickup, babyai/open, babyai/putnext, babyai/pick_up_seq_go_to]
test_inference_seeds: 2-7
sampling: {temperature: 0.6, max_tokens: 8092}  # as the authors' code sends them
protocol: paper
prompts: guided
conditions:
  HSP: {}
  LSP: {pressure: lsp}
  always accept: {threshold: -inf}
  actor only: {modules: actor}
  descriptor only: {modules: descriptor}
