"""DSPy's own optimizers, under our budget, journal and tracking."""
