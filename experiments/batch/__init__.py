"""Many jobs as one run: comparisons, sweeps and campaigns."""
