"""Distributions that the engine fits: automatic guides and auxiliary models."""
