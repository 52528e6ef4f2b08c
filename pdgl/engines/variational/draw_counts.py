"""How many draws a solve takes for each row."""

import math
from collections.abc import Collection

from pdgl.engines.noise import all_rows
from pdgl.engines.variational.lowering.program import Program
from pdgl.engines.variational.lowering.shapes import Shape
from pdgl.ir import LimitError

_BUDGETS = {"report": (8192, 2**16, 2**22), "settle": (512, 2**14, 2**20), "step": (8, 8, 2**12)}
"""The most draws, the most over all rows and branches, and the most numbers in those."""

_MOST_NUMBERS = 2**29
_EFFORT_OF_COLLAPSING = 16
"""A number in the finite engine costs about as much as this many in torch."""


def draw_count(program: Program, rows: int, purpose: str, asked: int | None = None) -> int:
    """See `pdgl.engines.interface.Sampling` for the purposes."""
    graph = program.graph
    if not graph.is_sampled:
        return 1
    copies = all_rows(rows) * graph.branches
    numbers = copies * graph.shaper.width
    if asked is not None:
        if asked * numbers > _MOST_NUMBERS:
            raise LimitError(
                f"{asked:,} samples of this model need {asked * numbers:,} numbers, and the "
                f"limit is {_MOST_NUMBERS:,}. Take fewer samples, or use batches."
            )
        return asked
    effort = _EFFORT_OF_COLLAPSING if graph.collapsed else 1
    most, most_copies, most_numbers = _BUDGETS[purpose]
    count = min(most, most_copies // copies, most_numbers // numbers // effort)
    if purpose == "step":  # A score function needs a second draw for its baseline.
        return max(1 if program.survey.sets else count, 1 + graph.draws_finite)
    if purpose == "report":
        return max(count, 8 if graph.draws_shared else 2)
    return paired(count, program.shapes) if program.shapes else max(1, count)


def paired(count: int, shapes: Collection[Shape]) -> int:
    """At least `count`: enough draws to determine the guides, in antithetic pairs."""
    return 2 * math.ceil(max(count, 8, *(shape.draws for shape in shapes)) / 2)
