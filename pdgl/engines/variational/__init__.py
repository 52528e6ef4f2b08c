"""Models with real variables or functions: a guide is drawn from, and bounds the value."""
