"""Local inconsistency resolution: the scheduler."""
