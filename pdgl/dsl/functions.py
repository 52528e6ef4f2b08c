"""`cpd`, `deterministic` and `factor`: the user's functions, modules and distributions as cpds."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import MethodType
from typing import Any, overload

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.arguments import kind_of
from pdgl.dsl.closures import portable, referred
from pdgl.dsl.cpds import Cpd, Precedence
from pdgl.dsl.fixed import Fixed  # Older pickles look for it here.
from pdgl.dsl.functional import Functional, unfrozen
from pdgl.dsl.operands import Operand
from pdgl.dsl.scopes import Scope
from pdgl.ir import Error


class Function(Functional):
    """A function or a module of batched values.

    The modules and parameters that a plain function names are its own, as a module's parts are.
    """

    function: Callable[..., Any]

    def __init__(
        self, function: Callable[..., Any], kind: type[ir.Computed], name: str | None = None
    ) -> None:
        if name is None and getattr(function, "__name__", "").isidentifier():  # Not <lambda>.
            name = function.__name__
        super().__init__(name, torch.get_default_dtype())
        self.function, self.kind = function, kind
        self._gather()

    def attach(self, arc: Arc, scope: Scope, index: tuple[Any, ...] | None) -> Arc:
        self._gather()
        return super().attach(arc, scope, index)

    def forward(self, *values: Any) -> Any:
        if (own := self._own_tensor()) is not None:
            values = tuple([_cast(value, own) for value in values])
        if not self._uses_pyro:
            return self.function(*values)
        # Or it would put its parameters in Pyro's global store, and take others from there.
        pyro = import_module("pyro")
        with pyro.get_param_store().scope(), pyro.poutine.block():
            return self.function(*values)

    def stands_for(self, key: object) -> bool:
        # Control moves all of a cpd, so a module stands for a function only if it is all of it.
        sole = [*self._modules.values(), *self._parameters.values()]
        is_method = isinstance(key, MethodType) and key == self.function
        return key is self.function or is_method or (len(sole) == 1 and sole[0] is key)

    def typical(self) -> tuple[Precedence, Tensor] | None:
        own = self._own_tensor()
        return (Precedence.FUNCTION, self.like) if own is None else (Precedence.MODULE, own)

    def movable(self) -> list[nn.Parameter]:
        self._gather()
        return unfrozen(self.parameters())

    def extra_repr(self) -> str:
        title = getattr(self.function, "__name__", type(self.function).__name__)
        return super().extra_repr() or title

    def __getstate__(self) -> dict[str, Any]:
        for parameter in self.parameters() if self._uses_pyro else ():
            vars(parameter).pop("unconstrained", None)  # Pyro's mark, which pickle cannot take.
        state = super().__getstate__()
        return state | {"function": portable(self.function)} if "function" in state else state

    def _gather(self) -> None:
        """Find what the function names. A name may get its value after the function is written."""
        if not isinstance(self.function, nn.Module):
            self._modules.clear()
            self._parameters.clear()
            for i, part in enumerate(dict.fromkeys(referred(self.function))):
                if isinstance(part, nn.Parameter):
                    self._parameters[f"uses{i}"] = part
                elif not any(inner is self or _is_model(inner) for inner in part.modules()):
                    self._modules[f"uses{i}"] = part
        pyro_modules: list[Any] = [part for part in self.modules() if "_pyro_samples" in vars(part)]
        if sampled := [name for part in pyro_modules for name in part._pyro_samples]:
            raise Error(
                f"{self.name or 'A module'} draws its {sampled[0]} from a prior, which a cpd would "
                "hide from the model. Use from_pyro, or plain parameters and explicit(m, p)."
            )
        self._uses_pyro = bool(pyro_modules)

    def _own_tensor(self) -> Tensor | None:
        """The first real parameter, or else buffer, whose type and device the inputs take."""
        if not self._modules and not self._parameters:
            return None
        found = _first_real(self, "_parameters", None)
        return _first_real(self, "_buffers", self.like) if found is None else found


def _is_model(module: nn.Module) -> bool:
    return isinstance(module, Operand) and not isinstance(module, Cpd)


def _first_real(module: nn.Module, kind: str, skipped: Tensor | None) -> Tensor | None:
    """In the order of `parameters()` or `buffers()`, which take ten times as long to start."""
    for tensor in vars(module)[kind].values():
        if tensor is not None and tensor is not skipped and tensor.is_floating_point():
            return tensor
    for part in module._modules.values():
        if part is not None and (found := _first_real(part, kind, skipped)) is not None:
            return found
    return None


class _Maker:
    """A decorator, with or without `name=`, that makes cpds of one kind."""

    def __init__(self, title: str, kind: type[ir.Computed], doc: str) -> None:
        self.__name__, self._kind, self.__doc__ = title, kind, doc

    @overload
    def __call__(
        self, function: Callable[..., Any] | Distribution, *, name: str | None = None
    ) -> Functional: ...
    @overload
    def __call__(self, *, name: str | None = None) -> Callable[[Any], Functional]: ...
    def __call__(self, function: Any = ..., *, name: str | None = None) -> Any:
        if function is ...:
            return partial(self, name=name)
        if isinstance(function, Distribution) and self._kind is ir.Density:
            return Fixed(function, name)
        if isinstance(function, type | Operand | Distribution) or not callable(function):
            takes = (
                "a function, a module or a distribution"
                if self._kind is ir.Density
                else "a function or a module"
            )
            hint = " It is a cpd already." if isinstance(function, Functional) else ""
            raise Error(f"{self.__name__} takes {takes}, not {kind_of(function)}.{hint}")
        return Function(function, self._kind, name)

    def __repr__(self) -> str:
        return f"<pdgl.{self.__name__}>"


def _cast(value: Any, like: Tensor) -> Any:
    if not isinstance(value, Tensor) or (value.dtype is like.dtype and value.device == like.device):
        return value
    return value.to(like) if value.is_floating_point() else value.to(like.device)


cpd = _Maker(
    "cpd",
    ir.Density,
    """A cpd from a distribution, or from a function or module of the sources that returns one.

    Each source comes as [batch, *its shape], and a finite one as its state's position. For a finite
    target, the result may be logits.
    """,
)
deterministic = _Maker(
    "deterministic", ir.Deterministic, "A hard cpd, from a function that gives the target's value."
)
factor = _Maker(
    "factor",
    ir.Potential,
    "A potential, from a function of the sources and then the targets that gives its log.",
)
