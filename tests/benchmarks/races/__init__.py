"""The races of `peers.py`, one field a module."""
