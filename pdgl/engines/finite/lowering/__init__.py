"""From a model to the flat problem that the solvers take."""
