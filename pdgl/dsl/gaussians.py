"""The conditional linear Gaussian."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import (
    MultivariateNormal,
    Normal,
    ReshapeTransform,
    TransformedDistribution,
    constraints,
)

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.functional import Functional
from pdgl.dsl.quantities import Quantity
from pdgl.dsl.tensors import Numbers, is_live, stacked
from pdgl.dsl.variables import Scope
from pdgl.ir import Error
from pdgl.ir.checks import check_table_size

Shape = tuple[int, ...]

_SUPPORTS = {"std": constraints.positive, "cov": constraints.positive_definite}


class Gaussian(Functional):
    """N(mean + weights @ real sources, std² or cov), for each value of the finite sources.

    Each argument is indexed [*leading axes, *finite sources, …]. It ends in the target's shape;
    `weights` then has an axis for the numbers of the real sources, and `cov` is a matrix over the
    target's numbers. Several targets count as one vector. An argument may leave out axes that it
    does not vary along. With `std=0` the arc is an exact constraint.

    >>> from pdgl import Real
    >>> line = Gaussian(1.0, std=0.5, weights=2.0)
    >>> _ = Real("X") >> line >> Real("Y")
    >>> line(torch.tensor([0.0, 3.0])).mean
    tensor([1., 7.], dtype=torch.float64)
    """

    flat = False

    def __init__(
        self,
        mean: Numbers = 0.0,
        std: Numbers | None = None,
        cov: Numbers | None = None,
        weights: Numbers | None = None,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        title = name or "A Gaussian"
        if std is not None and cov is not None:
            raise Error(f"{title} takes std or cov, but not both.")
        spread = {"std": 1.0 if std is None else std} if cov is None else {"cov": cov}
        self.parts: Any = nn.ModuleDict()
        for role, given in {"mean": mean, **spread, "weights": weights}.items():
            if given is not None or role == "mean":
                numbers = stacked(given, f"The {role} of {name or 'a Gaussian'}")
                if not numbers.isfinite().all():
                    raise Error(f"{title} needs a {role} of finite numbers.")
                if role in _SUPPORTS and not is_live(numbers) and not numbers.any():
                    self.kind = ir.Deterministic
                else:
                    self.parts[role] = Quantity(numbers)
        self._views: dict[str, tuple[Shape, Shape]] = {}
        """For each argument, its shape with the axes that it left out as 1, and its full shape."""

    @property
    def mean(self) -> Tensor:
        return self._read("mean")

    @property
    def weights(self) -> Tensor | None:
        """[…, *target's shape, number of the real sources]; None without real sources."""
        return self._read("weights") if "weights" in self.parts else None

    @property
    def std(self) -> Tensor:
        if "cov" in self.parts:
            return self.cov.diagonal(dim1=-2, dim2=-1).sqrt().reshape(self.mean.shape)
        return self._read("std") if "std" in self.parts else torch.zeros_like(self.mean)

    @property
    def cov(self) -> Tensor:
        """[…, number of the target, number of the target]"""
        if "cov" in self.parts:
            return self._read("cov")
        return self.std.square().reshape(*self.leading, *self._finite, -1).diag_embed()

    def forward(self, *sources: Any) -> Any:
        """The distribution given these values. Leading axes are the last of the batch."""
        if self.axes is None:
            raise Error(f"{self!r} gets its shape from its arc. Put it on one first.")
        slots = torch.as_tensor(self.slot_grid) if self.leading else None
        return self._law(slots, (), *map(torch.as_tensor, sources))

    def function_for(self, arc: Arc) -> Callable[..., Any]:
        slots = torch.as_tensor(arc.read_slots())[None, None] if self.leading else None
        return partial(self._law, slots, (1, 1, 1))

    def movable(self) -> list[nn.Parameter]:
        for role, part in self.parts.items():
            if not (part.is_users and role not in _SUPPORTS) and self._views:
                if part.stored().shape != self._views[role][1] and not part.is_free:
                    self._own(role)
                self.parts[role].release()
        return list(self.parameters())

    def attach(self, arc: Arc, scope: Scope, index: tuple[Any, ...] | None) -> Arc:
        spaces = [axis.space and axis.space.shape for axis in scope.axes]
        sizes = [len(axis.states) for axis in scope.axes[: scope.source_count] if not axis.space]
        for target in scope.axes[scope.source_count :]:
            if not target.space or (target.space.support != "real" and self.kind is ir.Density):
                raise Error(
                    f"{arc.name} is a Gaussian, so {target.name} must be a Real with the support "
                    "real. For any other, use a Table or cpd(distribution)."
                )
        if self.axes is None:
            self._sources, self._finite = spaces[: scope.source_count], tuple(sizes)
            self._targets: list[Any] = spaces[scope.source_count :]
            self._shape_parts(arc.name, scope, index)
        elif (spaces, tuple(sizes), scope.source_count) != (
            self._sources + self._targets,
            self._finite,
            len(self._sources),
        ):
            raise Error(f"{arc.name} was made for variables of other shapes. Use a second cpd.")
        return super().attach(arc, scope, index)

    @property
    def _event(self) -> Shape:
        return (
            self._targets[0] if len(self._targets) == 1 else (sum(map(math.prod, self._targets)),)
        )

    def _read(self, role: str) -> Tensor:
        numbers = self.parts[role].read()
        if role not in self._views or numbers.shape == self._views[role][1]:
            return numbers
        padded, full = self._views[role]
        if role in ("cov", "weights") and not numbers.ndim:  # A multiple of the identity.
            size = math.prod(self._event)
            identity = torch.eye(size, full[-1]).to(numbers)
            return (
                (numbers * identity).reshape(full[len(self.leading + self._finite) :]).expand(full)
            )
        return numbers.reshape(padded).expand(full)

    def _law(self, slots: Tensor | None, batch: Shape, *sources: Tensor) -> Any:
        pairs = list(zip(sources, self._sources, strict=True))
        states = [value for value, shape in pairs if shape is None]

        def picked(numbers: Tensor) -> Tensor:
            if slots is not None:
                return numbers.flatten(0, len(self.leading) - 1)[slots, *states]
            return numbers[tuple(states)] if states else numbers.reshape(batch + numbers.shape)

        mean, event = picked(self.mean), self._event
        if "weights" in self.parts:
            matrix = picked(self._read("weights"))
            matrix = matrix.reshape(*matrix.shape[: -1 - len(event)], -1, matrix.shape[-1])
            vectors = [_flat(value, shape) for value, shape in pairs if shape is not None]
            shift = sum(
                torch.einsum("...ts,...s->...t", block, vector.to(block))
                for block, vector in zip(
                    matrix.split([v.shape[-1] for v in vectors], -1), vectors, strict=True
                )
            )
            mean = mean + shift.reshape(shift.shape[:-1] + event)  # type: ignore[union-attr]
        if self.kind is ir.Deterministic:
            return self._by_target(lambda value: value, mean)
        if "std" in self.parts or not event:
            std = self.std
            if not std.is_meta and not (std > 0).all():
                raise ValueError("its std is no longer above 0")
            return self._by_target(partial(Normal, validate_args=False), mean, picked(std).to(mean))
        root = picked(torch.linalg.cholesky(self.cov)).to(mean)
        law = MultivariateNormal(_flat(mean, event), scale_tril=root, validate_args=False)
        if len(event) == 1:
            return law
        return TransformedDistribution(law, ReshapeTransform(law.event_shape, torch.Size(event)))

    def _by_target(self, make: Callable[..., Any], *tensors: Tensor) -> Any:
        if len(self._targets) == 1:
            return make(*tensors)
        sizes = [math.prod(shape) for shape in self._targets]
        pieces = zip(self._targets, *(tensor.split(sizes, -1) for tensor in tensors), strict=True)
        return tuple(make(*(t.reshape(t.shape[:-1] + s) for t in each)) for s, *each in pieces)

    def _shape_parts(self, name: str, scope: Scope, index: tuple[Any, ...] | None) -> None:
        """Take the shape of the first arc, if the numbers fit it."""
        event, reals = self._event, [shape for shape in self._sources if shape is not None]
        size, width = math.prod(event), sum(map(math.prod, reals))
        if bool(reals) != ("weights" in self.parts):
            raise Error(
                f"{name} has real sources, so it needs weights=. Give 1 to add them to the mean as they are, or 0."
                if reals
                else f"{name} has weights, but no real source for them to multiply."
            )
        # The ways to write the last axes of each argument, the full one first.
        endings = {
            "mean": [event],
            "std": [event],
            "cov": [(size, size)] + [()] * (size == 1),
            "weights": [(*event, width)] + [event + reals[0]] * (len(reals) == 1) if reals else [],
        }
        shapes = {role: tuple(part.stored().shape) for role, part in self.parts.items()}
        family = scope.shape if index is None else None
        ends = {role: _ending(shapes[role], endings[role], self._finite, family) for role in shapes}
        stated = [_leading(shapes[role], self._finite + ends[role]) for role in shapes]
        leading = max((found for found in stated if found), key=math.prod, default=None)
        views = {}
        for role, shape in shapes.items():
            full = endings[role][0]
            if role == "weights" and not shape and size != width and self.parts[role].read().any():
                raise Error(f"{name} needs weights of shape {full}, and has one number.")
            axes = leading or family or (), self._finite, ends[role]
            views[role] = _padded(
                f"The {role} of {name}", shape, axes, full, role in ("mean", "std")
            )
        if leading is None:
            leading = (
                family if family and any(math.prod(view[0]) > 1 for view in views.values()) else ()
            )
        scope.slots(name, torch.empty(leading, dtype=torch.int8).numpy(), index)
        self.leading = leading
        self.__dict__.pop("slot_grid", None)
        for role, (first, rest) in views.items():
            full = leading + self._finite + endings[role][0]
            check_table_size(name, full)
            self._views[role] = (first if leading else ()) + rest, full
        for role in shapes.keys() & _SUPPORTS.keys():
            if not _SUPPORTS[role].check(self._read(role)).all():
                self._views = {}
                wanted = "above 0" if role == "std" else "symmetric and positive definite"
                raise Error(f"The {role} of {name} must be {wanted}, or all 0 for a constraint.")
        for role, part in list(self.parts.items()):
            part.support = _SUPPORTS.get(role, constraints.real)
            if "value" in part._parameters and not part.is_users:
                self._own(role)

    def _own(self, role: str) -> None:
        """Give the argument unconstrained numbers of its own for every slot and finite value."""
        old, own = (
            self.parts[role],
            Quantity(self._read(role).detach().contiguous(), self.parts[role].support),
        )
        own.release()
        if "value" in old._parameters and not old.is_users:
            # An optimiser may hold the parameter already.
            parameter, key = old.value, "free" if own.is_free else "value"
            parameter.data = own.stored().data
            own._parameters[key] = parameter
        self.parts[role] = own


def _flat(value: Tensor, shape: Shape) -> Tensor:
    return value.reshape(*value.shape[: value.ndim - len(shape)], -1)


def _leading(shape: Shape, ending: Shape) -> Shape | None:
    """What comes before `ending`, if `shape` ends so. An axis of length 1 fits any."""
    split = len(shape) - len(ending)
    fits = split >= 0 and all(n in (1, m) for n, m in zip(shape[split:], ending, strict=True))
    return shape[:split] if fits else None


def _ending(shape: Shape, endings: list[Shape], finite: Shape, family: Shape | None) -> Shape:
    """The way that `shape` writes its last axes."""
    found = [(ending, _leading(shape, finite + ending)) for ending in endings]
    fitting = [ending for ending, leading in found if leading in ((), family)]
    fitting += [ending for ending, leading in found if leading is not None]
    fitting += [ending for ending in endings if ending == shape]
    return (fitting or endings)[0] if fitting else endings[-1]


def _padded(
    what: str, shape: Shape, axes: tuple[Shape, Shape, Shape], full: Shape, may_end_early: bool
) -> tuple[Shape, Shape]:
    """`shape` with a 1 for each axis that it leaves out: its leading axes, and then the rest."""
    leading, finite, ending = axes
    if not shape:
        return (1,) * len(leading), (1,) * len(finite + full)
    if (own := _leading(shape, finite + ending)) is not None and _leading(
        own, leading[len(leading) - len(own) :]
    ) == ():
        last = shape[len(own) + len(finite) :]
        if last == ending or (len(ending) == len(full) and may_end_early):
            first = (1,) * (len(leading) - len(own)) + own
            return first, shape[len(own) : len(own) + len(finite)] + (
                full if last == ending else last
            )
    readings = set()
    for kept in product((True, False), (True, False), (True, False) if may_end_early else (True,)):
        if shape == sum((part for part, keep in zip(axes, kept, strict=True) if keep), ()):
            parts = [
                p if keep else (1,) * len(p)
                for p, keep in zip((leading, finite, full), kept, strict=True)
            ]
            readings.add((parts[0], parts[1] + parts[2]))
    if len(readings) != 1:
        raise Error(
            f"{what} has the shape {shape}, which {'fits in two ways' if readings else 'does not fit'}. "
            f"In full it is {finite + full}: the finite sources, then {full}; "
            "leading axes are only for the members of a family."
        )
    return readings.pop()
