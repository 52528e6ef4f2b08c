"""Conditional probability tables, and unnormalised factors."""

import math
from functools import cached_property

import numpy as np
from torch import Tensor

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.arguments import checked_seed
from pdgl.dsl.literals import Written
from pdgl.dsl.scopes import Scope
from pdgl.dsl.tabular import Tabular
from pdgl.engines.softmax import log_softmax
from pdgl.ir import Error
from pdgl.ir.arrays import Bools, Floats
from pdgl.ir.checks import log_probabilities, row_label


class Table(Tabular):
    """p(targets | sources), indexed [*sources, *targets]. Its parameter is `logits`.

    `probs` holds lists, arrays, tensors or dicts by state name, and a row of None makes no claim.
    With no numbers the table is uniform, and takes its shape from its arc.

    >>> from pdgl import Var
    >>> p = Table({"yes": 0.25, "no": 0.75})
    >>> _ = p >> Var("Smoker", ["no", "yes"])
    >>> p.probs
    tensor([0.7500, 0.2500], dtype=torch.float64)
    """

    parameter_name = "logits"
    logits: Tensor
    _seed: np.random.SeedSequence | None = None

    def __init__(
        self,
        probs: Written | None = None,
        *,
        logits: Written | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(probs, logits, name)

    @classmethod
    def random(cls, seed: int | None = None, *, name: str | None = None) -> "Table":
        """A table whose rows are drawn uniformly from all distributions."""
        table = cls(name=name)
        table._seed = np.random.SeedSequence(checked_seed(seed))
        return table

    @property
    def probs(self) -> Tensor:
        """The probabilities, with the axes of the first arc. A row with no claim is uniform."""
        return self.exponentials()

    def log_tensor(self, arc: Arc | None = None) -> Tensor:
        logs = super().log_tensor(arc)
        # Not log_softmax, which wakes torch's threads even for a tiny table.
        return logs - logs.logsumexp(tuple(range(1 + self.source_count, logs.ndim)), keepdim=True)

    def normalised(self, logs: Floats) -> Floats:
        """log p from logits, by [slot, *sources, *targets]. A row of −inf gives NaN."""
        logs = logs.astype(np.float64, order="C")
        log_softmax(logs.ravel(), math.prod(logs.shape[1 + self.source_count :]))
        return logs

    @cached_property
    def row_length(self) -> int:
        """The number of joint states of the targets."""
        return math.prod(self.sizes[self.source_count :])

    def _absent(self) -> float | None:
        return -math.inf if self.is_log else 0.0

    def _default(self, name: str, shape: tuple[int, ...], target_count: int) -> Floats:
        columns = math.prod(shape[len(shape) - target_count :])
        if self._seed is None:
            return np.full(shape, 1 / columns)
        random = np.random.default_rng(self._seed)
        return random.dirichlet(np.ones(columns), math.prod(shape) // columns).reshape(shape)

    def _checked(self, name: str, numbers: Floats, claims: Bools | None, scope: Scope) -> Floats:
        per_slot = math.prod(numbers.shape[1 : 1 + scope.source_count])
        rows = numbers.reshape(len(numbers) * per_slot, -1)
        if claims is not None:
            rows = np.where(claims.reshape(-1, 1), rows, 1 / rows.shape[1])

        def fault(row: int, problem: str) -> Error:
            member = [f"member {row // per_slot}"] if len(numbers) > 1 else []
            states = row_label(scope.axes[: scope.source_count], row % per_slot)
            place = ", ".join(filter(None, [*member, states]))
            return Error(f"{name}{f': the row for {place}' if place else ''} {problem}.")

        if not self.is_log:
            return log_probabilities(rows, fault).reshape(numbers.shape)
        if not (valid := np.isfinite(rows.max(axis=1))).all():
            raise fault(int(valid.argmin()), "needs a finite logit, and none that is NaN or +inf")
        return rows.reshape(numbers.shape)

    def lowered(self, name: str, logs: Floats, claims: Bools | None) -> ir.Table:
        logs = logs.copy()
        if not log_softmax(logs.ravel(), self.row_length):
            raise Error(
                f"{name} is no longer a table of probabilities: a row is negative, infinite, NaN "
                "or all zero. Check what changed its numbers."
            )
        return ir.Table(logs, claims, self.leading and self._leading_of(logs))


class Factor(Tabular):
    """An unnormalised potential, indexed like a table. Its parameter is `log`.

    A model of factors scores −log Z at γ = 1, which is the default once a model holds one.
    """

    parameter_name = "log"
    is_factor = True
    log: Tensor

    def __init__(
        self, values: Written | None = None, *, log: Written | None = None, name: str | None = None
    ) -> None:
        if values is None and log is None:
            raise Error("A Factor needs its values, or their logs as log=.")
        super().__init__(values, log, name)

    @property
    def values(self) -> Tensor:
        """The potential, with the axes of the first arc."""
        return self.exponentials()

    def _absent(self) -> float | None:
        return None

    def _checked(self, name: str, numbers: Floats, claims: Bools | None, scope: Scope) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.lowered(name, numbers if self.is_log else np.log(numbers), None).log

    def lowered(self, name: str, logs: Floats, claims: Bools | None) -> ir.Factor:
        if not (logs < math.inf).all():
            raise Error(f"{name} holds a value that is negative, infinite or NaN.")
        return ir.Factor(logs.copy(), self._leading_of(logs))
