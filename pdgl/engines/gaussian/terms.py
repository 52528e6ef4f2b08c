"""What each member's conditional entropy is taken over."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import null_space

from pdgl.engines.gaussian.groups import by_key, grouped
from pdgl.engines.gaussian.system import (
    CANCELLED,
    Matrix,
    System,
    picking,
    product,
    stacked,
)
from pdgl.ir.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Runs:
    """Linear functions of x, in a run for each group: its sources, and then its lines.

    H(T|S) is the entropy of the lines given the sources, and the lines' log scales.
    """

    among: Callable[[Ints], Matrix]
    picks: Ints
    """What `among` makes the rows from, which many solves never need."""
    group: Ints
    line: Ints
    """−1 for a source."""

    @cached_property
    def rows(self) -> Matrix:
        return self.among(self.picks)

    @cached_property
    def start(self) -> Ints:
        return np.flatnonzero(np.diff(self.group, prepend=-1, append=-2))[: len(self.group) + 1]

    @property
    def source_counts(self) -> Ints:
        return np.diff(np.concatenate([[0], np.cumsum(self.line < 0)])[self.start])

    def keeping(self, kept: Bools) -> "Runs":
        """Runs that are left with no line go too."""
        (at,) = _with_lines(kept, self.group, self.line).nonzero()
        return Runs(self.among, self.picks[at], self.group[at], self.line[at])

    def blind_to(self, directions: Floats, precision: float) -> "Runs":
        """With only such combinations of the sources as do not move along these directions of x.

        Where spreading is free, μ spreads without limit, and the other sources then tell nothing.
        """
        moves, rounding = self.rows @ directions, max(100 * CANCELLED, precision)
        moves[np.abs(moves) <= rounding * (abs(self.rows) @ np.abs(directions))] = 0
        moving = (self.line < 0) & moves.any(axis=1)
        rows, kept = sparse.eye_array(len(moving), format="lil"), ~moving
        at = np.flatnonzero(moving)
        for some in np.split(at, np.flatnonzero(np.diff(self.group[at])) + 1):
            if len(some) > 1:
                sizes = np.abs(moves[some]).max(axis=1)
                still = null_space(moves[some].T / sizes, rcond=rounding).T / sizes
                rows[np.ix_(some[: len(still)], some)] = still
                kept[some[: len(still)]] = True
        combined = rows.tocsr() @ self.rows
        return Runs(combined.__getitem__, np.arange(len(kept)), self.group, self.line).keeping(kept)


class Split(NamedTuple):
    """The arrays of the runs, each group's coordinates, and each line's group."""

    picks: Ints
    group: Ints
    line: Ints
    scopes: Matrix
    of_line: Ints

    def runs(self, system: System) -> Runs:
        return Runs(partial(_functions, system), self.picks, self.group, self.line)


def _functions(system: System, picks: Ints | None = None) -> Matrix:
    """Of the members' hidden sources, the lines, and the lines' hidden targets: those picked."""
    targets, width = system.lines.target, len(system.share)
    if picks is not None:
        return _functions(system)[picks] if len(picks) else picking(picks, width)
    sources = picking(system.sources[1], width)
    return stacked(sources, system.matrix, picking(targets[targets >= 0], width))


def split(system: System, basis: Matrix) -> Split:
    """For x = basis·z + a constant.

    The members own the groups. Changing the sign of a set of coordinates that no line joins to the
    rest leaves F alone, so by convexity it is independent of them at an optimum.
    """
    lines, members, rows = system.lines, system.sources[0], _functions(system)
    hidden = np.flatnonzero(lines.target >= 0)
    member = np.concatenate([members, lines.member, lines.member[hidden]])
    is_line = slice(len(members), len(members) + len(lines.member))
    group, scopes = grouped(
        product(rows, basis, system.precision), np.where(system.members.exact[member], -1, member)
    )

    # A line about an observed number follows from the sources and the lines before it.
    line = np.full(len(member), -1)
    line[is_line] = np.arange(len(lines.member))
    counted = group >= 0
    counted[is_line] &= lines.target >= 0
    counted[is_line.stop :] = False
    order = by_key(np.where(_with_lines(counted, group, line), group, -1))
    return Split(order, group[order], line[order], scopes, group[is_line])


def _with_lines(kept: Bools, group: Ints, line: Ints) -> Bools:
    """The rows that are `kept`, in the groups where some line is."""
    has_line = np.zeros(group.max(initial=0) + 1, dtype=bool)
    has_line[group[kept & (line >= 0)]] = True
    return kept & has_line[group]
