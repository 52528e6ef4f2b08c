"""The conditional linear Gaussian."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import (
    MultivariateNormal,
    Normal,
    ReshapeTransform,
    TransformedDistribution,
    constraints,
    transform_to,
)

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.caches import Cache
from pdgl.dsl.cpds import grid_of, reach_of
from pdgl.dsl.functional import Functional
from pdgl.dsl.gaussian_axes import Axes, View
from pdgl.dsl.quantities import Quantity
from pdgl.dsl.scopes import Scope
from pdgl.dsl.tensors import Numbers, as_array, is_live, stacked
from pdgl.ir import Error
from pdgl.ir.arrays import Shape
from pdgl.ir.checks import check_table_size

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
    _axes: Axes
    _given_precision = 0.0
    """Numbers keep the rounding of the type that they came in."""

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
                if str(getattr(given, "dtype", "")).endswith("float32"):
                    self._given_precision = torch.finfo(torch.float32).eps
                if not numbers.isfinite().all():
                    raise Error(f"{title} needs a {role} of finite numbers.")
                if role in _SUPPORTS and not is_live(numbers) and not numbers.any():
                    self.kind = ir.Deterministic
                else:
                    self.parts[role] = Quantity(numbers)
        self._views: dict[str, View] = {}

    @property
    def mean(self) -> Tensor:
        """[…, *the target's shape]: the mean where the real sources are 0."""
        return self._shown("mean")

    @property
    def weights(self) -> Tensor | None:
        """[…, *the target's shape, number of the real sources]; None without real sources."""
        return self._shown("weights") if "weights" in self.parts else None

    @property
    def std(self) -> Tensor:
        """[…, *the target's shape]"""
        if "cov" in self.parts:
            return self.cov.diagonal(dim1=-2, dim2=-1).sqrt().reshape(self.mean.shape)
        return self._shown("std") if "std" in self.parts else torch.zeros_like(self.mean)

    @property
    def cov(self) -> Tensor:
        """[…, number of the target, number of the target]"""
        if "cov" in self.parts:
            return self._shown("cov")
        return _flat(self.std.square(), self.shapes.event).diag_embed()

    @property
    def shapes(self) -> Axes:
        if not self._views:
            raise Error(f"{self!r} gets its shape from its arc. Put it on one first.")
        return self._axes

    @property
    def is_full(self) -> bool:
        """Whether it has a whole covariance matrix."""
        return "cov" in self.parts

    def role_of(self, parameter: Tensor) -> str:
        """The one argument that `parameter` holds, if it holds it in full; else ""."""
        roles = [role for role, part in self.parts.items() if part.stored() is parameter]
        return roles[0] if len(roles) == 1 and parameter.shape == self._views[roles[0]].full else ""

    def owns_all(self) -> bool:
        """Whether each argument is a parameter of its own, with numbers for every finite value."""
        held = [part.stored() for part in self.parts.values()]
        is_full = all(map(self.role_of, held))
        return is_full and all(isinstance(tensor, nn.Parameter) for tensor in held)

    def copied(self, index: Any = ...) -> "Gaussian":
        """A copy that `owns_all`, with these numbers of each argument and no gradient."""
        made, parts = _twin(self), _twin(self.parts)
        for role, part in self.parts.items():
            parts._modules[role] = own = _twin(part)
            for key, whole in part._parameters.items():
                own._parameters[key] = nn.Parameter(whole.detach()[index].clone(), False)
        made._modules["parts"], vars(made)["_lowered"] = parts, Cache()
        return made

    def for_batch(self, size: int) -> "Gaussian":
        """A copy that `owns_all`, for only `size` states of its first finite source."""
        made = self.copied(slice(size))
        shapes = {role: (size, *view.full[1:]) for role, view in self._views.items()}
        vars(made).update(
            _axes=self._axes._replace(finite=(size, *self._axes.finite[1:])),
            _views={role: View(shape, shape) for role, shape in shapes.items()},
            holds_batch=True,
        )
        return made

    def stored_as(self, role: str, numbers: Tensor) -> Tensor:
        """Values of an argument, in the form that its parameter holds them."""
        part = self.parts[role]
        return transform_to(part.support).inv(numbers) if part.is_free else numbers

    def forward(self, *sources: Any) -> Any:
        """The distribution given these values. Leading axes are the last of the batch."""
        if len(sources) != len(self.shapes.sources):
            raise Error(f"{self!r} has {len(self._axes.sources)} sources. Give a value for each.")
        slots = torch.as_tensor(self.slot_grid) if self.leading else None
        return self._law(slots, (), *map(torch.as_tensor, sources))

    def function_for(self, arc: Arc) -> Callable[..., Any]:
        slots = torch.as_tensor(arc.read_slots())[None, None] if self.leading else None
        return partial(self._law, slots, (1, 1, 1))

    def is_affine(self, varying: Sequence[bool]) -> bool:
        return True

    def precision(self) -> float:
        return max(self._given_precision, super().precision())

    def digest(self, reading: Hashable) -> Hashable:
        if type(self) is not Gaussian:
            return None
        held = ((part.is_free, part.stored()) for part in self.parts.values())
        numbers = ((is_free, own.dtype, as_array(own).tobytes()) for is_free, own in held)
        return reading, self._axes, *self._views.items(), *numbers

    def movable(self) -> list[nn.Parameter]:
        """A mean or weights that the user made a parameter stay so. The rest become its own."""
        for role in self._views:
            if role in _SUPPORTS or not self.parts[role].is_users:
                self._own(role)
        return list(self.parameters())

    def attach(self, arc: Arc, scope: Scope, index: tuple[Any, ...] | None) -> Arc:
        sources, targets = scope.axes[: scope.source_count], scope.axes[scope.source_count :]
        for target in targets:
            if not target.space or (target.space.support != "real" and self.kind is ir.Density):
                raise Error(
                    f"{arc.name} is a Gaussian, so {target.name} must be a Real with the support "
                    "real. For any other, use a Table or cpd(distribution)."
                )
        axes = Axes(
            tuple(source.space.shape if source.space else None for source in sources),
            tuple(len(source.states) for source in sources if not source.space),
            tuple(target.space.shape for target in targets if target.space),
        )
        if not self._views:
            self._take_shape(arc.name, axes, scope, index)
        elif axes != self._axes:
            raise Error(f"{arc.name} was made for other shapes than {scope}. Use a second cpd.")
        return super().attach(arc, scope, index)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        # Control gives a computed argument its full shape, and a state may be from either side.
        for role, view in self._views.items():
            value, free = (f"{prefix}parts.{role}.{key}" for key in ("value", "free"))
            if free in state or (value in state and state[value].shape == view.full):
                if self.parts[role].stored().shape != view.full or free in state:
                    self._own(role)
            elif value in state and self.parts[role].stored().shape == view.full:
                state[value] = view.of(state[value])
        super()._load_from_state_dict(state, prefix, *rest)

    def _read(self, role: str) -> Tensor:
        numbers = self.parts[role].read()
        return self._views[role].of(numbers) if self._views else numbers

    def _shown(self, role: str) -> Tensor:
        return self.parts[role].shown(self._read(role))

    def _own(self, role: str) -> None:
        """Give an argument unconstrained numbers of its own, for every slot and finite value."""
        if not (part := self.parts[role]).is_free:
            part.refill(self._read(role))

    def _law(self, slots: Tensor | None, batch: Shape, *sources: Tensor) -> Any:
        """The distribution, or a constraint's value. `slots` has each member's, and `batch` is the
        axes to put in front where neither they nor a finite source pick the numbers."""
        pairs = list(zip(sources, self._axes.sources, strict=True))
        states, event = [value for value, shape in pairs if shape is None], self._axes.event

        def picked(numbers: Tensor) -> Tensor:
            if slots is not None:
                return numbers.flatten(0, len(self.leading) - 1)[slots, *states]
            return numbers[tuple(states)] if states else numbers.reshape(batch + numbers.shape)

        mean = picked(self._read("mean"))
        if vectors := [_flat(value, shape) for value, shape in pairs if shape is not None]:
            blocks = picked(self._read("weights")).split([v.shape[-1] for v in vectors], -1)
            for block, vector in zip(blocks, vectors, strict=True):
                matrix = block.reshape(*block.shape[: -1 - len(event)], -1, block.shape[-1])
                dtype = torch.promote_types(matrix.dtype, vector.dtype)
                shift = torch.einsum("...ts,...s->...t", matrix.to(dtype), vector.to(dtype))
                mean = mean + shift.reshape(shift.shape[:-1] + event)
        if self.kind is ir.Deterministic:
            return self._by_target(lambda value: value, mean)
        if "std" in self.parts or not event:
            std = self._read("std") if "std" in self.parts else self.std
            if not (std.is_meta or (std > 0).all()):
                raise ValueError("its spread is no longer above 0")
            return self._by_target(partial(Normal, validate_args=False), mean, picked(std))
        root = picked(torch.linalg.cholesky(self._read("cov")))
        dtype = torch.promote_types(mean.dtype, root.dtype)
        law = MultivariateNormal(
            _flat(mean.to(dtype), event), scale_tril=root.to(dtype), validate_args=False
        )
        if len(event) == 1:
            return law
        return TransformedDistribution(law, ReshapeTransform(law.event_shape, torch.Size(event)))

    def _by_target(self, make: Callable[..., Any], *tensors: Tensor) -> Any:
        """`make(*tensors)`; with several targets, a tuple of that for each one's numbers."""
        if len(shapes := self._axes.targets) == 1:
            return make(*tensors)
        sizes = list(map(math.prod, shapes))
        pieces = zip(shapes, *(tensor.split(sizes, -1) for tensor in tensors), strict=True)
        return tuple(make(*(t.reshape(t.shape[:-1] + s) for t in each)) for s, *each in pieces)

    def _take_shape(
        self, name: str, axes: Axes, scope: Scope, index: tuple[Any, ...] | None
    ) -> None:
        """Take the shape of the first arc, if the numbers fit it."""
        if axes.reals and "weights" not in self.parts:
            raise Error(
                f"{name} has real sources, so it needs weights=. Give 1 to add them to the mean "
                "as they are, or 0 to start from no dependence."
            )
        if "weights" in self.parts and not axes.reals:
            raise Error(f"{name} has weights, but no real source for them to multiply.")
        given = {role: part.read() for role, part in self.parts.items()}
        shapes = {role: tuple(numbers.shape) for role, numbers in given.items()}
        leading = axes.leading(shapes) or reach_of(index)
        scope.slots(name, grid_of(leading), index)  # It refuses an index that does not fit.
        views = {role: axes.view(name, role, shape, leading) for role, shape in shapes.items()}
        for role, view in views.items():
            check_table_size(f"The {role} of {name}", view.full)
            if view.identity not in (0, view.full[-1] if view.full else 0) and given[role].any():
                raise Error(f"{name} needs weights of shape {view.full}, and has one number.")
            if role in _SUPPORTS and not _SUPPORTS[role].check(view.of(given[role])).all():
                wanted = "above 0" if role == "std" else "symmetric and positive definite"
                raise Error(f"The {role} of {name} must be {wanted}, or all 0 for a constraint.")
        self.leading, self.slot_grid = leading, grid_of(leading)
        self._axes, self._views = axes, views
        for role, part in self.parts.items():
            part.support = _SUPPORTS.get(role, constraints.real)
            if part.is_literal:
                self._own(role)


def _twin(module: Any) -> Any:
    """A module that holds the same tensors and modules, and can be given others."""
    made = object.__new__(type(module))
    held = {key: dict(vars(module)[key]) for key in ("_parameters", "_buffers", "_modules")}
    vars(made).update(vars(module), **held)
    return made


def _flat(value: Tensor, shape: Shape) -> Tensor:
    """`value`, with its last axes, which have this shape, as one."""
    return value.reshape(*value.shape[: value.ndim - len(shape)], -1)
