"""How much work a result gets by default. It imports nothing, since `--help` reads it."""

MOST_ARCS_FOR_SUSPECTS = 200
"""Finding suspects takes many solves, so a larger model gets them only on request."""

DRAWING_SECONDS = 20.0
"""A drawing of tables that would take longer to solve shows the blame of a bracket."""
