"""How rich a fitted distribution may be, so that fitting it stays within memory."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

from pdgl.engines.variational.lowering.members import Refusal
from pdgl.engines.variational.lowering.survey import Survey
from pdgl.ir import Variable

_MOST_COUPLED, _MOST_INPUTS = 512, 255
"""The entries of one Gaussian that may depend on each other, and what one entry may depend on."""

_CHEAP_NUMBERS = 2**20
"""Up to here a fit takes enough draws to give its noise the exact covariance."""

_MOST_PARAMETERS, _MOST_FITTING_NUMBERS, _MOST_TABLE_ROWS = 2**24, 2**26, 4096


@dataclass(frozen=True, eq=False)
class Shape:
    """A distribution of one finite target, or of real ones, each given its `parents`.

    The parents of a real target may include earlier targets. With `coupled`, the entries of one
    target depend on each other too. `rows` counts the sets of parameters if there is one for each
    row of data, and is otherwise 0. With `masked`, it draws only what the rows leave missing.
    """

    targets: tuple[int, ...]
    parents: tuple[tuple[int, ...], ...]
    rows: int
    coupled: bool
    masked: bool
    key: str
    """A digest of the same by names and domains, under which its fit is kept and stored."""
    draws: int
    """The fewest fixed draws that determine its parameters."""

    @cached_property
    def inputs(self) -> list[int]:
        """The parents that are not targets."""
        return sorted({v for parents in self.parents for v in parents}.difference(self.targets))


class Shaper:
    def __init__(self, survey: Survey) -> None:
        self._survey, self._data = survey, survey.sets[0] if survey.sets else None
        touched = {v for member in survey.members + survey.stripped for v in member.scope}
        touched -= {data.index for data in survey.sets}
        self.width = max(1, sum(map(survey.size, touched)))
        """The numbers in one draw of one row."""
        self.numbers = self.width * (self._data.part.total if self._data else 1)
        """The numbers in one draw of all the rows."""

    @property
    def rows_have_identity(self) -> bool:
        return self._data is not None and self._data.part.places is not None

    def guide(self, targets: Sequence[int], parents: Sequence[Collection[int]]) -> Shape:
        """An automatic guide. With the row among the parents, it has parameters for each row."""
        row = self._data.index if self._data else None
        by_row = any(row in given for given in parents)
        if by_row and not self.rows_have_identity:
            raise Refusal(
                f"{self._survey.names(targets)} needs a guide for each row, but the rows of a "
                "DataLoader cannot be told apart. Add an encoder, as in X >> Guide(encoder) >> Z."
            )
        return self._shape("guide", targets, [set(p) - {row} for p in parents], by_row)

    def auxiliary(
        self, targets: Sequence[int], given: Collection[int], by_row: bool
    ) -> list[Shape]:
        """r(targets | given), as a chain: each finite target, then the real ones."""
        by_row = by_row and self.rows_have_identity
        known = {v for v in given if not (self._data and v == self._data.index)}
        if by_row:
            known -= self._survey.observed.keys()
        finite = [v for v in targets if not self._survey.is_real(v)]
        order = finite + [v for v in targets if v not in finite]
        parents = [known.union(order[:i]) for i in range(len(order))]
        shapes = [self._shape("auxiliary", [v], [parents[i]], by_row) for i, v in enumerate(finite)]
        if reals := order[len(finite) :]:
            shapes.append(self._shape("auxiliary", reals, parents[len(finite) :], by_row))
        return shapes

    def _shape(
        self, role: str, targets: Sequence[int], parents: Sequence[Collection[int]], by_row: bool
    ) -> Shape:
        survey = self._survey
        rows = self._data.part.total if by_row and self._data else 0
        masked = role == "guide" and targets[0] in survey.partial
        if not survey.is_real(targets[0]):
            kept, coupled, draws = [self._of_table(targets[0], parents[0], rows)], False, 0
        else:
            kept, coupled, draws = self._of_gaussian(targets, parents, rows, masked)
        scopes = ((target, *given) for target, given in zip(targets, kept, strict=True))
        named = [[_spelt(survey.model.variables[v]) for v in scope] for scope in scopes]
        key = sha256(json.dumps([role, named, rows, coupled]).encode()).hexdigest()[:16]
        return Shape(tuple(targets), tuple(kept), rows, coupled, masked, key, draws)

    def _of_table(self, target: int, parents: Collection[int], rows: int) -> tuple[int, ...]:
        survey, kept, lines, features = self._survey, [], 1, 0
        room = _MOST_PARAMETERS // (max(1, rows) * survey.size(target))
        for v in sorted(parents):
            more = (
                (lines, features + survey.size(v))
                if survey.is_real(v)
                else (lines * survey.size(v), features)
            )
            if more[0] <= _MOST_TABLE_ROWS and more[1] <= _MOST_INPUTS and sum(more) <= room:
                lines, features = more
                kept.append(v)
        return tuple(kept)

    def _of_gaussian(
        self, targets: Sequence[int], parents: Sequence[Collection[int]], rows: int, masked: bool
    ) -> tuple[list[tuple[int, ...]], bool, int]:
        """The richest that fits: all dependences, those on inputs, on finite inputs, or none."""
        survey, own = self._survey, set(targets)
        size = sum(map(survey.size, targets))
        outer = [[v for v in given if v not in own] for given in parents]
        finite = [[v for v in given if not survey.is_real(v)] for given in outer]
        options = [(parents, True)] if size <= _MOST_COUPLED and not masked else []
        for given, coupled in [*options, (outer, False), (finite, False)]:
            inputs = max(
                sum(map(survey.size, found)) + (survey.size(v) if coupled else 1)
                for v, found in zip(targets, given, strict=True)
            )
            columns = sum(map(survey.size, own.union(*given))) - size * (not coupled)
            draws = 2 * (min(size + inputs, 8 * inputs) if inputs > 1 else 1) + 2
            if inputs > 1 and 2 * (size + inputs + 1) * self.numbers <= _CHEAP_NUMBERS:
                draws = 2 * (size + inputs + 1)
            if (
                inputs <= _MOST_INPUTS
                and draws * self.numbers <= _MOST_FITTING_NUMBERS
                and math.prod([max(1, rows), size, columns]) <= _MOST_PARAMETERS
            ):
                return [tuple(sorted(found)) for found in given], coupled, draws
        return [()] * len(targets), False, 0


def _spelt(variable: Variable) -> list[object]:
    if (space := variable.space) is None:
        return [variable.name, list(variable.states)]
    return [variable.name, space.shape, space.support, space.shared]
