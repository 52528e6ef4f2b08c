"""The solution of a model whose rows were solved in shards."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pdgl import ir
from pdgl.engines import Solution
from pdgl.engines.interface import Cases
from pdgl.ir import Error
from pdgl.ir.arrays import Floats
from pdgl.lir.distributed.team import Team


class Reduced:
    """See `pdgl.engines.interface.Solution`. Its statistics are the means of the shards' own, which
    all the processes must ask for together. `loss` and `cases` are those of this shard.

    Anything else, such as blame, comes from a solve of all the rows, with no exchange.
    """

    rerun = None

    def __init__(
        self,
        own: Solution,
        share: float,
        team: Team,
        model: ir.Model,
        tables: Sequence[int],
        solve_whole: Callable[..., Solution],
        **agreed: Any,
    ) -> None:
        """`tables` are the arcs whose statistics are sent, all in one exchange. `agreed` has the
        value and the other plain fields."""
        self.own, self.share, self.model, self.solve_whole = own, share, model, solve_whole
        self.learner, self._team, self._tables = own.learner, team, tables
        self._statistics: dict[tuple[str, int], Floats] = {}
        vars(self).update(agreed)

    @property
    def loss(self) -> Any:
        """Only on demand, since the shard may have to solve again for it."""
        return self.own.loss

    @loss.setter
    def loss(self, loss: Any) -> None:
        self.own.loss = loss

    @cached_property
    def whole(self) -> Solution:
        return self.solve_whole()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.whole, name)

    def slope(self, arc: int) -> Floats:
        return self._mean("slope", arc)

    def mass(self, arc: int) -> Floats:
        return self._mean("mass", arc)

    def cases(self, arc: int) -> Cases | None:
        cases = self.own.cases(arc)
        return cases and cases._replace(weights=cases.weights * self.share)

    def total(self, tensor: Tensor) -> Tensor:
        """From a sum over this shard's cases to the sum over all."""
        return self._team.add("a sum over cases", [tensor])[0]

    def gradients(self, find: Callable[[], list[Tensor | None]], like: Sequence[Tensor]) -> Any:
        """The mean of what each shard finds, which is None only if it is so for them all."""
        found: list[Tensor | None] = [None] * len(like)
        error = None
        try:
            found = find()
        except Error as caught:
            error = caught
        self._team.gather("gradients", error=error)
        dense = [
            torch.zeros_like(parameter) if own is None else own.to_dense() * self.share
            for own, parameter in zip(found, like, strict=True)
        ]
        flags = [(own is not None, own is not None and own.is_sparse) for own in found]
        *sums, counts = self._team.add("gradients", [*dense, like[0].new_tensor(flags)])
        return [
            None if not is_found else total.to_sparse(1) if is_sparse else total
            for total, (is_found, is_sparse) in zip(sums, counts.tolist(), strict=True)
        ]

    def _mean(self, statistic: str, arc: int) -> Floats:
        if (statistic, arc) not in self._statistics:
            arcs = self._tables if arc in self._tables else [arc]
            own = [torch.from_numpy(self.share * getattr(self.own, statistic)(i)) for i in arcs]
            for i, total in zip(arcs, self._team.add(statistic, own), strict=True):
                self._statistics[statistic, i] = total.numpy()
        return self._statistics[statistic, arc]


def all_cases(solution: Solution) -> Solution:
    """One whose `cases` are those of all the rows."""
    return solution.whole if isinstance(solution, Reduced) else solution
