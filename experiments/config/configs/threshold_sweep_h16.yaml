# The threshold sweep for an actor that sees its last 16 turns.
tasks: [babyai/goto, babyai/pickup, babyai/open, babyai/putnext, babyai/pick_up_seq_go_to]
test_inference_seeds: 2-7
sampling: {temperature: 0.6, max_tokens: 8092}  # as the authors' code sends them
protocol: paper
prompts: guided
history: 16
conditions:
  history 16 HSP 0: {threshold: 0}
  history 16 LSP 0: {threshold: 0, pressure: lsp}
  history 16 HSP 0.02: {threshold: 0.02}
  history 16 LSP 0.02: {threshold: 0.02, pressure: lsp}
  history 16 HSP 0.05: {threshold: 0.05}
  history 16 LSP 0.05: {threshold: 0.05, pressure: lsp}
  history 16 HSP 0.10: {threshold: 0.10}
  history 16 LSP 0.10: {threshold: 0.10, pressure: lsp}
  history 16 LSP always accept: {threshold: -inf, pressure: lsp}
