"""Marginals, samples and modes of the optimum."""
