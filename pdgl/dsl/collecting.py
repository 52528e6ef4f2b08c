"""`@model`, which collects the arcs that the body of a function states."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, ParamSpec, overload

from pdgl.dsl.arguments import checked_gamma
from pdgl.dsl.layout import Piece
from pdgl.dsl.operands import Operand
from pdgl.dsl.pdg import PDG, as_model
from pdgl.ir import Error

if TYPE_CHECKING:
    from pdgl.dsl.chains import Unfinished

_Arguments = ParamSpec("_Arguments")


@dataclass
class _Body:
    """What the body of a `@model` function has stated so far."""

    pieces: list[Piece] = field(default_factory=list)
    started: list["Unfinished"] = field(default_factory=list)


_body: ContextVar[_Body | None] = ContextVar("body", default=None)


@overload
def model(
    function: Callable[_Arguments, PDG | None], *, gamma: float | None = None
) -> Callable[_Arguments, PDG]: ...
@overload
def model(
    *, gamma: float | None = None
) -> Callable[[Callable[_Arguments, PDG | None]], Callable[_Arguments, PDG]]: ...
def model(function: Any = None, *, gamma: float | None = None) -> Any:
    """Make a function return the PDG of the arcs that its body states, or of the PDG it returns.

    >>> from pdgl import Table, Var
    >>> @model(gamma=1)
    ... def coins():
    ...     Table() >> Var("A", 2)
    ...     Table() >> Var("B", 2)
    >>> list(coins().arcs)
    ['A', 'B']
    """
    gamma_alone = Piece((), (), checked_gamma(gamma))
    if function is None:
        return partial(model, gamma=gamma)
    if not callable(function) or isinstance(function, Operand):
        raise Error("@model goes on a function. To state γ, write @model(gamma=1).")

    @wraps(function)
    def build(*args: Any, **kwargs: Any) -> PDG:
        pieces = _stated_by(partial(function, *args, **kwargs))
        return collected(PDG.laid_out([*pieces, gamma_alone]))

    return build


def collect(piece: Piece) -> None:
    """Add arcs to the `@model` body that is under way, if one is."""
    if (body := _body.get()) is not None:
        body.pieces.append(piece)


def collect_start(chain: "Unfinished") -> None:
    """Note a chain that the body under way must finish before it returns."""
    if (body := _body.get()) is not None:
        body.started.append(chain)


def collected(made: PDG) -> PDG:
    """`made`, whose arcs the body under way now holds too, though no arrow stated them."""
    if _body.get() is not None:
        collect(made.layout.piece())
    return made


def replacing(made: PDG) -> PDG:
    """As `collected`, but each arc takes the place of the one that it is a copy of."""
    if (body := _body.get()) is not None:
        origins = {arc.origin for arc in made.layout.arcs.values()}
        for i, piece in enumerate(body.pieces):
            body.pieces[i] = piece._replace(arcs=[a for a in piece.arcs if a.origin not in origins])
    return collected(made)


def _stated_by(run_body: Callable[[], Any]) -> list[Piece]:
    """The arcs of the model that the body returns, or else all that it states, each once."""
    body = _Body()
    token = _body.set(body)
    try:
        returned = run_body()
    finally:
        _body.reset(token)
    for chain in body.started:
        if not chain.finished:
            raise Error(f"The chain {chain!r} has no target. Finish it with `>> Variable`.")
    if returned is not None:
        return as_model(returned).pieces()
    # An inner model may hand back arcs that this body stated itself.
    pieces = []
    known: set[object] = set()
    for piece in body.pieces:
        pieces.append(piece._replace(arcs=[arc for arc in piece.arcs if arc.origin not in known]))
        known.update(arc.origin for arc in piece.arcs)
    return pieces
