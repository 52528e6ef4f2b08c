"""Pyro's distributions as a file names them, with their arguments bound and checked."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Bernoulli, Categorical, Distribution, constraints

from pdgl.dsl.arithmetic import padded
from pdgl.dsl.supports import spelling_of
from pdgl.formats.language.reals import described
from pdgl.ir import Error, Location, Variable, formulas
from pdgl.ir.errors import listed, suggestion
from pdgl.ir.formulas import DISTRIBUTIONS, Argument, Constant, Expression, state_numbers

_OPTIONS = "self", "validate_args", "is_sparse", "coords", "lims", "num_quad_points"
"""Arguments that are not tensors. A file cannot set them."""

_MATRICES = "covariance_matrix", "precision_matrix", "scale_tril"
_RANKS = dict.fromkeys(_MATRICES, 2) | {"leaf_times": 1, "rate_grid": 1, "component_logits": 1}
"""The axes of one value of an argument, where Pyro's constraint does not give them."""

_TRIAL_VALUES = 0.5, 1e4
"""Stand-ins for an argument that a source enters: one with an upper bound, and any other."""


@cache
def classes() -> dict[str, Any]:
    """Pyro's class for each name that a file may use."""
    found = vars(import_module("pyro.distributions"))
    by_letters = {title.lower(): kind for title, kind in found.items() if isinstance(kind, type)}
    kinds = {name: by_letters.get(name.replace("_", "")) for name in DISTRIBUTIONS}
    return {name: kind for name, kind in kinds.items() if kind is not None}


@cache
def keywords_of(kind: type) -> dict[str, bool]:
    """Each argument that a file can give, in order, and whether it must."""
    offered = inspect.signature(kind.__init__).parameters  # type: ignore[misc]
    return {key: p.default is p.empty for key, p in offered.items() if key not in _OPTIONS}


class Law:
    """The distribution of `target` that a formula states."""

    def __init__(
        self, stated: formulas.Distribution, target: Variable, arc: str, where: Location | None
    ) -> None:
        self.name, self.target, self.arc, self.where = stated.name, target, arc, where
        if stated.name not in classes():
            raise Error(f"This version of Pyro has no {stated.name}. Upgrade it.", where)
        self.kind = classes()[stated.name]
        self.arguments = self._bound(stated.arguments)
        self.counts = {
            key: self._count(key, argument)
            for key, argument in self.arguments.items()
            if key == "dim" or (key, self.name) == ("total_count", "multinomial")
        }
        self._batch: tuple[int, ...] = ()
        """The target's axes that are not those of the distribution's event."""

    def at(self, value: Callable[[Expression], Tensor], lead: int) -> Distribution:
        """The distribution, where `value` gives tensors with `lead` leading axes."""
        values = self._values(value)
        with self._explaining(values):
            made = self.kind(**self._aligned(values, lead, len(self._batch)), **self.counts)
            batch = (*made.batch_shape[:lead], *self._batch)
            return made if made.batch_shape == batch else made.expand(batch)

    def check(self, value: Callable[[Expression], Tensor], lead: int) -> None:
        """Check the shapes, and the values that no source enters. It must come before `at`."""
        values, fixed = self._values(value), {}
        for key, numbers in values.items():
            if numbers.ndim - lead < (rank := self._rank(key)):
                given = described(tuple(numbers.shape[lead:]))
                message = f"{key} must be a {'vector' if rank == 1 else 'matrix'}, not {given}."
                raise Error(message, self.arguments[key].where)
            if not formulas.varies(self.arguments[key].value):
                fixed[key] = numbers
            elif key in _MATRICES:
                values[key] = torch.eye(*numbers.shape[-2:]).to(numbers).expand_as(numbers)
            else:
                values[key] = torch.full_like(
                    numbers, _TRIAL_VALUES[not hasattr(self._constraint(key), "upper_bound")]
                )
        self._check_values(fixed)
        can_skip = "validate_args" in inspect.signature(self.kind.__init__).parameters
        unchecked = {"validate_args": False} if can_skip and len(fixed) < len(values) else {}
        with self._explaining({}):
            axes = max(numbers.ndim - lead - self._rank(key) for key, numbers in values.items())
            made = self.kind(**self._aligned(values, lead, axes), **self.counts, **unchecked)
        found = (*made.batch_shape[lead:], *made.event_shape)
        shape = self.target.shape
        if self.target.space is None:
            self._check_states(made, found)
        elif len(found) > len(shape) or shape[len(shape) - len(found) :] != found:
            message = f"{self.target.name} is {described(shape)}, but this {self.name} is over "
            raise Error(f"{message}{described(found)}.", self.where)
        self._batch = shape[: len(shape) - len(made.event_shape)]

    def _values(self, value: Callable[[Expression], Tensor]) -> dict[str, Tensor]:
        return {key: value(a.value) for key, a in self.arguments.items() if key not in self.counts}

    def _aligned(self, values: Mapping[str, Tensor], lead: int, axes: int) -> dict[str, Tensor]:
        """Without leading axes, torch's own rules line the arguments up."""
        if self.name.startswith("mixture_of"):  # These do not broadcast their arguments.
            batch = torch.broadcast_shapes(*(numbers.shape[:lead] for numbers in values.values()))
            values = {key: v.expand(batch + v.shape[lead:]) for key, v in values.items()}
        return {
            key: padded(numbers, lead, lead + axes + self._rank(key)) if lead else numbers
            for key, numbers in values.items()
        }

    def _bound(self, given: tuple[Argument, ...]) -> dict[str, Argument]:
        keywords, bound = keywords_of(self.kind), dict[str, Argument]()
        usage = f"{self.name} takes: {listed(keywords)}."
        for i, argument in enumerate(given):
            key = argument.keyword
            if key is None and any(earlier.keyword for earlier in given[:i]):
                raise Error("This follows a keyword, so it needs one too.", argument.where)
            if key is None and i >= len(keywords):
                raise Error(f"This is one argument too many. {usage}", argument.where)
            if key is not None and key not in keywords:
                message = f"{self.name} has no argument {key}. {suggestion(key, keywords)}"
                raise Error(message, argument.where)
            if bound.setdefault(key := key or list(keywords)[i], argument) is not argument:
                raise Error(f"{key} is given twice. Give it once.", argument.where)
        if missing := [key for key, needed in keywords.items() if needed and key not in bound]:
            raise Error(f"{missing[0]} is missing. {usage}", self.where)
        if len(bound) == 1 and "dim" in bound:  # Its default would not follow the model's type.
            bound["concentration"] = Argument("concentration", Constant(np.ones(())))
        return bound

    def _count(self, key: str, argument: Argument) -> int:
        number = argument.value.value if isinstance(argument.value, Constant) else np.zeros(2)
        if number.ndim or not 0 < number < 2**53 or number % 1:
            raise Error(f"{key} must be a whole number, written out.", argument.where)
        if key == "dim" and self.target.shape[-1:] != (int(number),):
            message = f"{self.target.name} must be a square of {number:g} rows, to match dim."
            raise Error(message, argument.where)
        return int(number)

    def _constraint(self, key: str) -> Any:
        known = self.kind.arg_constraints  # A property, where the constraints depend on values.
        found = known.get(key, constraints.real) if isinstance(known, dict) else constraints.real
        return constraints.real if constraints.is_dependent(found) else found

    def _rank(self, key: str) -> int:
        if self.name.startswith("mixture_of") and key in ("locs", "coord_scale"):
            return 1 if key == "coord_scale" and self.name.endswith("covariance") else 2
        return _RANKS.get(key, self._constraint(key).event_dim)

    def _check_values(self, values: Mapping[str, Tensor]) -> None:
        for key, numbers in values.items():
            if not (constraint := self._constraint(key)).check(numbers).all():
                argument = self.arguments[key]
                fault = f"outside its support, {spelling_of(constraint)}."
                if numbers.isnan().any():
                    fault = "NaN. Check what log, sqrt, / and ^ are given."
                elif not isinstance(argument.value, Constant):
                    fault += " Give its params and sources a support, or use softplus or sigmoid."
                elif key == "scale" and not numbers.any():
                    fault += " For an exact value, write the formula alone, as in `= 2 * X`."
                raise Error(f"In {self.arc}, the {key} of {self.name} is {fault}", argument.where)

    def _check_states(self, made: Distribution, found: tuple[int, ...]) -> None:
        name, count = self.target.name, len(self.target.states)
        if found or not getattr(made.support, "is_discrete", False):
            message = f"{name} is finite, so it needs a distribution over its states, such as "
            raise Error(f"{message}`bernoulli(0.3)` or `categorical([0.2, 0.8])`.", self.where)
        if isinstance(made, Categorical | Bernoulli):
            outcomes = made.param_shape[-1] if isinstance(made, Categorical) else 2
            if outcomes != count:
                message = f"{name} has {count} states, but this {self.name} has {outcomes}."
                raise Error(message, self.where)
        numbers = None if isinstance(made, Categorical) else state_numbers(self.target)
        if numbers is not None and (numbers != np.arange(count)).any():
            message = f"{self.name} counts from 0, so {name} must list the states 0..{count - 1}."
            raise Error(message, self.where)

    @contextmanager
    def _explaining(self, values: Mapping[str, Tensor]) -> Iterator[None]:
        """Pyro refuses arguments by many kinds of exception. Point at the one at fault."""
        try:
            yield
        except (ValueError, RuntimeError, AssertionError, IndexError, TypeError) as error:
            self._check_values(values)
            cause = str(error).partition("\n")[0].split(", but found")[0].rstrip(".")
            message = f"In {self.arc}, {self.name} cannot take these arguments. {cause}"
            raise Error(message.strip(" .") + ".", self.where) from error
