"""The junction tree, its flat layout, and the passes over it."""
