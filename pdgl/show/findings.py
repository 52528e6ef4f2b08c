"""All that a check works out about a model, for the terminal, a drawing or a page to show."""

from dataclasses import dataclass
from functools import cached_property

from pdgl.engines import Solution, diagnosis, is_approximate, significance
from pdgl.engines.significance import LEVEL, Audit
from pdgl.ir import Rows
from pdgl.show.check import suspects_only_data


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
        """The suspects, unless sampling noise would have given the same: the data alone, or one
        table that passes its test."""
        suspects = self.suspects or []
        is_noise = suspects_only_data(self.solution.model, suspects, self.audit)
        return [] if is_noise or (len(suspects) == 1 and suspects[0] in self.cleared) else suspects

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
