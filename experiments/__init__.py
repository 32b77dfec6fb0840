"""The command line, its settings and the benchmarks. This only wires the rest together."""
