"""The path of a model call: the run's context, reuse, the allowance and the adapter."""
