"""Drawings: a model becomes a `Graph`, is cut down to what stays legible, and is laid out."""
