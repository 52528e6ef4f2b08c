"""Digests that tell whether a model is still the one that was saved, compiled or shared out."""
