# What the analyzer's choice of a module is worth: here, the module is drawn by lot each cycle.
tasks: [babyai/goto, babyai/pickup, babyai/open, babyai/putnext, babyai/pick_up_seq_go_to]
test_inference_seeds: 2-7
sampling: {temperature: 0.6, max_tokens: 8092}  # as the authors' code sends them
protocol: paper
modules: random
conditions:
  random module guided HSP: {prompts: guided}
  random module guided LSP 0: {prompts: guided, pressure: lsp, threshold: 0}
  random module plain HSP: {prompts: plain}
  random module plain LSP 0: {prompts: plain, pressure: lsp, threshold: 0}
