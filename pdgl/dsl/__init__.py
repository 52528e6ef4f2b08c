"""Models as Python expressions and torch modules."""
