# The paper's five conditions for SPA, from plain prompts.
tasks: [babyai/goto, babyai/pickup, babyai/open, babyai/putnext, babyai/pick_up_seq_go_to]
test_inference_seeds: 2-7
protocol: paper
prompts: plain
conditions:
  HSP: {}
  LSP: {pressure: lsp}
  always accept: {threshold: -inf}
  actor only: {modules: actor}
  descriptor only: {modules: descriptor}
