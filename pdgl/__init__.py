"""A probabilistic programming language for beliefs that conflict."""
