"""Benchmarks. Their models are scripted, so they measure our own code and the search, never a real model."""
