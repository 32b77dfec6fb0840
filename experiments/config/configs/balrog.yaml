# BALROG's RobustCoT agent under the paper's protocol.
tasks: [babyai/goto, babyai/pickup, babyai/open, babyai/putnext, babyai/pick_up_seq_go_to]
test_inference_seeds: 2-7
sampling: {temperature: 0.6, max_tokens: 8092}  # as the authors' code sends them
protocol: paper
agent: robust-cot
conditions:
  history 16 plain HSP: {history: 16, prompts: plain}
  history 16 plain LSP: {history: 16, prompts: plain, pressure: lsp}
  history 16 plain always accept: {history: 16, prompts: plain, threshold: -inf}
  history 16 guided HSP: {history: 16, prompts: guided}
  history 16 guided LSP: {history: 16, prompts: guided, pressure: lsp}
  history 16 guided always accept: {history: 16, prompts: guided, threshold: -inf}
  history 1 plain HSP: {history: 1, prompts: plain}
  history 1 plain LSP: {history: 1, prompts: plain, pressure: lsp}
  history 1 plain always accept: {history: 1, prompts: plain, threshold: -inf}
  history 1 guided HSP: {history: 1, prompts: guided}
  history 1 guided LSP: {history: 1, prompts: guided, pressure: lsp}
  history 1 guided always accept: {history: 1, prompts: guided, threshold: -inf}
