"""A probabilistic dependency graph as a torch module."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from inspect import isfunction
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.arguments import checked_gamma, kind_of
from pdgl.dsl.caches import Cache
from pdgl.dsl.cpds import Cpd, Guide
from pdgl.dsl.layout import Layout, Piece
from pdgl.dsl.listing import listing
from pdgl.dsl.modules import load_in_shares, module_key
from pdgl.dsl.operands import Operand
from pdgl.dsl.pending import Pending
from pdgl.dsl.potentials import Potential, potentials
from pdgl.dsl.raising import raised
from pdgl.dsl.schedules import Block, from_file
from pdgl.dsl.scopes import End
from pdgl.dsl.selection import at_hand
from pdgl.dsl.variables import Var, with_constraint
from pdgl.engines import Guides
from pdgl.ir import Error
from pdgl.ir.errors import suggestion
from pdgl.ir.garbage import uncollected

if TYPE_CHECKING:
    from pdgl.dsl.foci import Focus
    from pdgl.dsl.result import Result
    from pdgl.show.picture.drawing import Drawing


class PDG(Operand, nn.Module):
    """The arcs of all `parts`, which share their cpds with it. `gamma` states γ.

    >>> from pdgl import Table, Var, hard
    >>> X, Y = Var("X", 2), Var("Y", 3)
    >>> PDG([Table() >> X, X >> hard(Table(name="p")) >> Y], gamma=1)
    PDG(gamma=1,
      X >> X
      X >> p(beta=inf) >> Y
    )
    """

    __iter__ = None

    layout: Layout
    """Its structure. The module itself adds only torch's view of the cpds, and what runs learn."""
    end: End | None
    """The variables that a chain has reached, from which the next arrow goes on."""
    optimisers: Cache
    """The state of the optimisers that `run` has used."""
    guides: Guides
    """The automatic guides that `run` has trained."""

    def __init__(self, parts: "PDG | Iterable[PDG]" = (), gamma: float | None = None) -> None:
        each = [parts] if isinstance(parts, Operand) or not isinstance(parts, Iterable) else parts
        pieces = [piece for part in each for piece in as_model(part).pieces()]
        self._start(Layout([*pieces, Piece((), (), checked_gamma(gamma))]))

    @staticmethod
    def laid_out(pieces: list[Piece], base: "PDG | None" = None, end: End | None = None) -> "PDG":
        """The sum of `base` and `pieces`, with its layout made now, on top of that of `base`."""
        made = PDG.__new__(PDG)
        made._start(Layout(pieces, None if base is None else base.layout), base, end)
        return made

    @staticmethod
    def deferred(pieces: list[Piece], base: "PDG | None" = None, end: End | None = None) -> "PDG":
        """The same sum, whose layout waits until an attribute of the model is first asked for.

        Most sums are only added to, and laying out each would take time in the square of the arcs.
        A sum that a layout might refuse, or change, is laid out now.
        """
        pending = None if base is None else base.__dict__.get("_pending")
        if (longer := (pending or Pending.after(base)).plus(pieces)) is None:
            return PDG.laid_out(pieces, base, end)
        made = PDG.__new__(PDG)
        made.__dict__.update(_pending=longer, end=end)
        return made

    def pieces(self) -> list[Piece]:
        """What adding this model to another adds."""
        pending = self.__dict__.get("_pending")
        return pending.pieces() if pending and pending.base is None else [self.layout.piece()]

    @property
    def is_pending(self) -> bool:
        return "_pending" in self.__dict__

    def _lay_out(self) -> None:
        """Turn a `deferred` model into a whole module."""
        if (pending := self.__dict__.get("_pending")) is not None:
            self.__dict__.update(vars(PDG.laid_out(pending.pieces(), pending.base, self.end)))
            self.__dict__.pop("_pending", None)

    def __getattr__(self, name: str) -> Any:
        self._lay_out()
        return self.__dict__[name] if name in self.__dict__ else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._lay_out()
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        self._lay_out()
        return super().__getstate__()

    def _start(self, layout: Layout, base: "PDG | None" = None, end: End | None = None) -> None:
        """Start as a module that holds each cpd, and each confidence that is a parameter."""
        nn.Module.__init__(self)
        self.__dict__.update(layout=layout, end=end, optimisers=Cache(), guides={})
        if base is not None:
            self._modules.update(base._modules)
            self._parameters.update(base._parameters)
        for arc in layout.added:
            key = module_key("arc", arc.name)
            if layout.uses[arc.cpd][0] is arc:
                self._modules[key] = arc.cpd
            for role, confidence in ("beta", arc.beta), ("alpha", arc.alpha):
                if type(confidence) is not float and isinstance(confidence, nn.Parameter):
                    self._parameters[f"{key}:{role}"] = confidence

    @staticmethod
    def from_ir(model: ir.Model, externs: Mapping[str, object] | None = None) -> "PDG":
        """The model with parameters of its own. Ties, families and the schedule are kept."""
        variables = tuple(map(with_constraint, model.variables))
        with uncollected():
            arcs = raised(model.arcs, variables, externs or {})
            return PDG.laid_out([Piece(variables, arcs, model.gamma, model.schedule)])

    def to_ir(self) -> ir.Model:
        """The model with its parameters fixed as they are now, and all its rows of data."""
        layout = self.layout
        arcs, variables = _fixed_arcs(layout), list(layout.variables)
        for arc in layout.data:  # A pass over a loader may drop its last rows.
            rows, index = arcs[arc.position].cpd, arc.row_variable
            if isinstance(rows, ir.Rows) and len(rows.cells) != len(variables[index].states):
                variables[index] = ir.Variable(variables[index].name, ir.Numbered(len(rows.cells)))
        model = ir.Model(tuple(variables), tuple(arcs), layout.gamma, layout.schedule)
        return model if model.is_tabular else replace(model, like=layout.like())

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        for key, guide in self.guides.items():
            for part, tensor in (guide if isinstance(guide, dict) else guide.state()).items():
                state[f"{prefix}guide:{key}:{part}"] = tensor

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """As torch's, in time that grows only in proportion to the arcs."""
        loaded = load_in_shares(self, state_dict, assign)
        return super().load_state_dict(state_dict, strict, assign) if loaded is None else loaded

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        self.guides.clear()
        for name in [name for name in state if name.startswith(f"{prefix}guide:")]:
            _, key, part = name.removeprefix(prefix).split(":")
            self.guides.setdefault(key, {})[part] = state.pop(name).clone()
        for guide in (cpd for cpd in self.layout.uses if isinstance(cpd, Guide)):
            guide.restore = partial(_as_it_was, self.layout)
        super()._load_from_state_dict(state, prefix, *rest)

    @property
    def gamma(self) -> float | None:
        """γ, if the model states it."""
        return self.layout.gamma

    @cached_property
    def variables(self) -> dict[str, Var]:
        """The variables, by name."""
        return {variable.name: Var.from_ir(variable) for variable in self.layout.variables}

    @property
    def arcs(self) -> Mapping[str, Arc]:
        """The arcs, by name. `m[name]` is that arc's cpd."""
        return MappingProxyType(self.layout.arcs)

    def factors(self) -> list[Potential]:
        """Copies of the factors whose normalised product is the model's distribution at γ = 1.

        A table or factor p with β = α gives p^β, and a point an indicator for each variable. Any
        other arc is an error.
        """
        arcs, variables = self.layout.arcs.values(), list(self.variables.values())
        return [factor for arc in arcs for factor in potentials(arc.lower(), variables)]

    @property
    def schedule(self) -> Block | None:
        """The schedule of the file that the model came from, ready for `run`."""
        stated = self.layout.schedule
        return from_file(stated) if stated is not None and stated.body else None

    def draw(
        self,
        focus: "Focus | None" = None,
        *,
        blame: "bool | Result" = True,
        gamma: float | None = None,
        around: Any = (),
        radius: int | None = None,
        most: int | None = None,
        fold: bool | None = None,
    ) -> "Drawing":
        """A picture, with what `focus` does not see faded and what it controls dashed.

        Arcs are coloured by `blame`: True solves the model as the focus sees it, False solves
        nothing, and a result gives its own. A large model shows the neighbourhood of its conflict,
        or else all within `radius` arcs of the variables and cpds in `around`, in at `most` so many
        boxes. With `fold`, an array is one box.

        >>> from pdgl import Table, Var
        >>> (Table([0.9, 0.1]) >> Var("X", 2) << Table([0.2, 0.8])).draw().notes
        ('Inconsistency: 0.6931 nats.',)
        """
        from pdgl.dsl import pictures  # It imports this module.
        from pdgl.show.picture.drawing import Scope

        scope = Scope(pictures.names_of(self, around), radius, most, fold)
        return pictures.draw(self, focus, blame, gamma, scope)

    def __getitem__(self, name: str) -> Cpd:
        """The cpd of the arc called `name`."""
        if not isinstance(name, str) or name not in self.layout.arcs:
            raise Error(f"The model has no arc {name!r}. {suggestion(str(name), self.layout.arcs)}")
        return self.layout.arcs[name].cpd

    def __contains__(self, name: object) -> bool:
        return name in self.layout.arcs

    def __repr__(self) -> str:
        return listing(self.layout)

    def _repr_html_(self) -> str:
        """Drawing a model with a loader would fetch a batch, and so change a seeded run."""
        from pdgl.show.notebook import is_drawn, model_html

        layout = self.layout
        members = (len(arc.slots) for arc in layout.arcs.values())
        is_loaded = any(batch.is_loaded for batch in layout.batches.values())
        can_draw = is_drawn(len(layout.variables), members) and not is_loaded
        size = (
            len(layout.variables) - len({arc.row_variable for arc in layout.data}),
            len(layout.arcs),
        )
        return model_html(size, repr(self), partial(self.draw, blame=False) if can_draw else None)


def _fixed_arcs(layout: Layout) -> list[ir.Arc]:
    """The arcs as a file would state them. Those that share a table get one cpd object."""
    arcs = []
    tied: dict[tuple[object, ...], ir.Cpd] = {}
    for arc in layout.arcs.values():
        lowered = arc.lower()
        if isinstance(lowered.cpd, ir.Table | ir.Factor):  # Each reordering makes a copy.
            orders = [None if order is None else order.tobytes() for order in arc.picks()]
            key = (arc.cpd, *orders) if any(orders) else (arc.cpd,)
            cpd = tied.setdefault(key, lowered.cpd)
        else:
            cpd = arc.cpd.stated(arc)
        arcs.append(replace(lowered, cpd=cpd))
    return arcs


def _as_it_was(layout: Layout, name: str, state: dict[str, Any], slots: Tensor) -> ir.Cpd | None:
    """A copy of an arc's function with other parameters, for the members in these slots."""
    if name not in layout.arcs:
        return None
    arc = at_hand(layout.arcs[name], layout.batches)
    cpd = deepcopy(arc.cpd)
    cpd.load_state_dict(state)
    return cpd.requires_grad_(False).lower(arc.but(slots=slots.numpy()))


def as_model(value: object) -> PDG:
    """`value`, which must be a model."""
    if isinstance(value, PDG):
        return value
    if isinstance(value, Operand):
        raise Error(f"{value!r} is not a finished arc. Write `p >> Y`, or `X >> p >> Y`.")
    hint = " Call it, as in beliefs()." if isfunction(value) else ""
    raise Error(f"Expected a model, such as `p >> X`, not {kind_of(value)}.{hint}")
