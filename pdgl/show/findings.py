"""All that a check works out about a model, for the terminal, a drawing or a page to show."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdgl.engines import Solution, diagnosis, is_approximate, location_and_spread, significance
from pdgl.engines.significance import LEVEL, Audit
from pdgl.ir import Factor, Model, Potential, Rows


@dataclass(frozen=True)
class Findings:
    """Each part is worked out when it is first asked for."""

    solution: Solution
    audit: Audit
    seeks_suspects: bool = False

    @cached_property
    def blame(self) -> dict[str, float]:
        return self.solution.blame()

    @cached_property
    def split(self) -> tuple[dict[str, float], dict[str, float]]:
        """The blame of Gaussian arcs, for location and for spread."""
        return location_and_spread(self.solution)

    @cached_property
    def chance(self) -> dict[str, float]:
        return significance.chance(self.solution)

    @cached_property
    def conflict(self) -> list[str]:
        return diagnosis.conflict(self.solution)

    @cached_property
    def suspects(self) -> list[str] | None:
        """None if they are not sought, or cannot be."""
        can_seek = not (self.solution.model.has_reals or is_approximate(self.solution))
        return diagnosis.suspects(self.solution) if self.seeks_suspects and can_seek else None

    @cached_property
    def reliefs(self) -> dict[str, float] | None:
        if self.suspects is None:
            return None
        return {name: diagnosis.relief(self.solution, name) for name in self.suspects}

    @cached_property
    def leads(self) -> list[str]:
        """The suspects, but for those that sampling noise would have given: data against which
        the tables have tests of their own, or one lone table that passes its test."""
        suspects = self.suspects or []
        if len(suspects) == 1 and suspects[0] in self.cleared:
            return []
        return [name for name in suspects if name not in self._tested_data]

    @property
    def suspects_only_data(self) -> bool:
        """Whether they are just the data, against which the tables have tests of their own."""
        return bool(self.audit.tests) and self._tested_data.issuperset(self.suspects or ())

    @cached_property
    def _tested_data(self) -> set[str]:
        arcs = self.solution.model.arcs if self.audit.tests else ()
        return {arc.name for arc in arcs if isinstance(arc.cpd, Rows)}

    @property
    def batch_note(self) -> str:
        """A warning, where only some rows of the data were at hand."""
        cpds = (arc.cpd for arc in self.solution.model.arcs)
        sizes = [len(c.cells) for c in cpds if isinstance(c, Rows) and c.part]
        return (
            f"These figures are for one batch of the data, of size {sizes[0]:,}." if sizes else ""
        )

    @cached_property
    def cleared(self) -> set[str]:
        """The tables that differ from the data by no more than sampling noise."""
        return {name for name, test in self.audit.tests.items() if test.adjusted >= LEVEL}

    @cached_property
    def refuted(self) -> list[str]:
        """The tables that differ from it by more, the worst first."""
        return [name for name in self.audit.tests if name not in self.cleared]


def is_plain(model: Model) -> bool:
    """With a factor or disbelief, agreement need not score 0, and a conflict can."""
    return all(
        np.all(a.beta >= 0) and not isinstance(a.cpd, Factor | Potential) for a in model.arcs
    )
