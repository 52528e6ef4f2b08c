"""The meaning of `>>`, `<<` and `+`. Every arc that an arrow states is made by `_extended`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from pdgl.dsl.arcs import Arc, Confidence
from pdgl.dsl.arguments import kind_of
from pdgl.dsl.collecting import collect, collect_start
from pdgl.dsl.cpds import Cpd, Use, as_use
from pdgl.dsl.layout import Piece
from pdgl.dsl.operands import Operand
from pdgl.dsl.pdg import PDG, as_model
from pdgl.dsl.scopes import End, Scope, label
from pdgl.dsl.variables import Var, VarArray
from pdgl.ir import Error
from pdgl.ir.checks import check_arc


@dataclass(eq=False, repr=False)
class Unfinished(Operand):
    """`X >> p`, which waits for its targets."""

    before: PDG | None
    sources: End
    use: Use
    finished: bool = False

    def __repr__(self) -> str:
        return f"`{label(self.sources)} >> {self.use.name or type(self.use.cpd).__name__}`"


def forward(left: object, right: object) -> PDG | Unfinished:
    """left >> right"""
    if (targets := _as_end(right)) is not None:
        if isinstance(left, Unfinished):
            left.finished = True
            return _extended(left.before, left.sources, left.use, targets)
        if isinstance(left, Cpd | Use):
            return _extended(None, (), as_use(left), targets)
    elif isinstance(right, Cpd | Use) and (sources := _reached(left)) is not None:
        started = Unfinished(left if isinstance(left, PDG) else None, sources, as_use(right))
        collect_start(started)
        return started
    raise _no_arc(left, ">>", right)


def backward(left: object, right: object) -> PDG:
    """left << right"""
    if isinstance(right, Cpd | Use) and (targets := _reached(left)) is not None:
        return _extended(left if isinstance(left, PDG) else None, (), as_use(right), targets)
    raise _no_arc(left, "<<", right)


def plus(left: object, right: object) -> PDG:
    """left + right"""
    if isinstance(left, int) and left == 0:  # The start of `sum`.
        return as_model(right)
    if not (isinstance(left, PDG) and isinstance(right, PDG)):
        raise Error(
            f"`+` adds models, but here it joins {_kind(left)} and {_kind(right)}. It binds more "
            "tightly than `>>` and `<<`, so put each chain in brackets: `(p >> X) + (q >> Y)`."
        )
    return PDG.deferred(right.pieces(), base=left)


def _extended(before: PDG | None, sources: End, use: Use, targets: End) -> PDG:
    """The chain `before`, with one more arc."""
    name = use.name or label(targets) + (f"|{label(sources)}" if sources else "")
    if not targets:
        raise Error(f"{name or 'An arc'} has no target. Finish it with `>> Variable`.")
    scope = use.cpd.scope(sources, targets)
    if not scope.columns.size:  # An empty family, such as the steps of a chain of length 1.
        return PDG.laid_out([], before, targets)
    arc = _new_arc(name, use, scope)
    piece = Piece(scope.variables, [arc])
    chain = PDG.deferred([piece], before, targets)
    if chain.is_pending and len({v.name for v in scope.variables}) == len(scope.variables):
        check_arc(arc.lower(), scope.variables)
    else:  # Only a layout shows whether some member names a variable twice.
        check_arc(chain.layout.added[-1].lower(), chain.layout.variables)
    collect(piece)
    return chain


def _new_arc(name: str, use: Use, scope: Scope) -> Arc:
    """The arc of one use of a cpd. Its sources and targets index `scope.variables`."""
    bare = Arc(
        name,
        use.cpd,
        sources=scope.columns[:, : scope.source_count],
        targets=scope.columns[:, scope.source_count :],
        slots=np.zeros(1, dtype=np.int64),
        beta=_per_member(use.beta, scope.shape, f"The beta of {name}"),
        alpha=_per_member(use.alpha, scope.shape, f"The alpha of {name}"),
        shape=scope.shape,
        stated_name=name,
    )
    return use.cpd.attach(bare, scope, use.index)


def _per_member(confidence: Confidence, shape: tuple[int, ...], what: str) -> Confidence:
    """A confidence for a family of this shape, as one number or by [member]."""
    if isinstance(confidence, float) or confidence.ndim == 0:
        return confidence
    if tuple(confidence.shape) != (shape or (1,)):
        raise Error(
            f"{what} has the shape {tuple(confidence.shape)}. Give one number"
            + (f", or one for each member in the shape {shape}." if shape else ".")
            + " To weigh rows, use attention."
        )
    if isinstance(confidence, Tensor) and confidence.ndim == 1:
        return confidence  # Not a view of it, so that a parameter stays a parameter.
    return confidence.reshape(-1)


def _as_end(value: Any) -> End | None:
    if not isinstance(value, (tuple, list)):
        return (value,) if isinstance(value, (Var, VarArray)) else None
    return tuple(value) if all(isinstance(part, (Var, VarArray)) for part in value) else None


def _reached(left: Any) -> End | None:
    """The variables that the next arrow goes on from, if `left` is or ends at any."""
    return left.end if isinstance(left, PDG) else _as_end(left)


def _kind(value: Any) -> str:
    """`kind_of`, for the things that stand beside an arrow."""
    if isinstance(value, PDG):
        return (
            "a sum of models" if value.end is None else f"a chain that ends at {label(value.end)}"
        )
    if isinstance(value, Unfinished):
        return f"the unfinished chain {value!r}"
    if isinstance(value, Cpd | Use):
        return f"the cpd {value!r}"
    if (end := _as_end(value)) is not None:
        return f"the variable{'s' * (len(end) != 1)} {label(end)}"
    return kind_of(value)


def _no_arc(left: Any, arrow: str, right: Any) -> Error:
    for raw in left, right:
        if not isinstance(raw, Operand) and (callable(raw) or hasattr(raw, "log_prob")):
            return Error(f"`{arrow}` cannot take {kind_of(raw)} as it is. Wrap it in cpd(…).")
        if isinstance(raw, Tensor | np.ndarray):
            return Error(f"`{arrow}` cannot take {kind_of(raw)} as it is. Use Data(…) or Point(…).")
    return Error(
        f"`{arrow}` cannot join {_kind(left)} to {_kind(right)}. Variables and cpds take turns: "
        "write `X >> p >> Y`, `p >> Y` or `Y << p`, and add chains with `+`."
    )
