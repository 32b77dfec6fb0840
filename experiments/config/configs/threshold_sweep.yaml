# How the acceptance threshold matters, under both selection pressures.
tasks: [babyai/goto, babyai/pickup, babyai/open, babyai/putnext, babyai/pick_up_seq_go_to]
test_inference_seeds: 2-7
sampling: {temperature: 0.6, max_tokens: 8092}  # as the authors' code sends them
protocol: paper
prompts: guided
conditions:
  HSP 0: {threshold: 0}
  LSP 0: {threshold: 0, pressure: lsp}
  HSP 0.02: {threshold: 0.02}
  LSP 0.02: {threshold: 0.02, pressure: lsp}
  HSP 0.05: {threshold: 0.05}
  LSP 0.05: {threshold: 0.05, pressure: lsp}
  HSP 0.10: {threshold: 0.10}
  LSP 0.10: {threshold: 0.10, pressure: lsp}
