"""The jobs of `scaling.py`, one field a module."""
