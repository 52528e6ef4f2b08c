"""A private stand-in for Pyro's global parameter store, for the length of an import."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyro
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor, nn
from torch.distributions import constraints, transform_to


class Param(NamedTuple):
    """What Pyro knows of a parameter, besides its unconstrained tensor."""

    name: str
    constraint: Any


class Params(Messenger):  # type: ignore[misc]
    """Gives each `pyro.param` an `nn.Parameter`: the module's own, or else a new one.

    `stored` is the state of the global store, whose values are the starting ones.
    """

    def __init__(self, stored: dict[str, Any]) -> None:
        super().__init__()
        self.known: dict[Tensor, Param] = {}
        self._stored, self._store = stored, pyro.get_param_store()
        self._names: set[str] = set()
        for name, tensor in stored["params"].items():
            if not isinstance(tensor, nn.Parameter):  # A module may hold those, so they wait.
                self._put(name, tensor, stored["constraints"][name])

    def _pyro_param(self, msg: dict[str, Any]) -> None:
        name, given = msg["name"], msg["args"][1] if len(msg["args"]) > 1 else None
        if isinstance(given, nn.Parameter):
            self.known.setdefault(given, Param(name, constraints.real))
        if name not in self._names and msg["fn"] == self._store.get_param:
            self._names.add(name)
            self._start(name, given, msg["kwargs"]["constraint"])

    def _pyro_post_param(self, msg: dict[str, Any]) -> None:
        name, value = msg["name"], msg["value"]
        tensor = value.unconstrained() if hasattr(value, "unconstrained") else None
        if isinstance(tensor, nn.Parameter):
            constraint = self._store._constraints.get(name, msg["kwargs"].get("constraint"))
            self.known.setdefault(tensor, Param(name, constraint))

    def _start(self, name: str, given: Any, constraint: Any) -> None:
        held, stored = self._store._params.get(name), self._stored["params"].get(name)
        if stored is not None:
            constraint = self._stored["constraints"][name]
            if not isinstance(held, nn.Parameter):
                if given is not stored:
                    self._put(name, stored, constraint)
            elif held is not stored:  # A `PyroParam` takes the store's value, as it does in Pyro.
                held.data = stored.detach().clone()
        elif held is not None:
            if not isinstance(held, nn.Parameter):  # It was made under `poutine.block`.
                self._put(name, held, self._store._constraints[name])
        elif given is not None and not isinstance(given, nn.Parameter):
            start = given() if callable(given) else given
            self._put(name, transform_to(constraint).inv(start), constraint)

    def _put(self, name: str, unconstrained: Tensor, constraint: Any) -> None:
        own = nn.Parameter(unconstrained.detach().clone(memory_format=torch.contiguous_format))
        self._store.set_state({"params": {name: own}, "constraints": {name: constraint}})


@contextmanager
def private_params() -> Iterator[dict[Tensor, Param]]:
    """Hide the global store, and any handlers. Gives the parameters that have been met so far."""
    store = pyro.get_param_store()
    stored = store.get_state()
    with store.scope(), pyro.poutine.block(), Params(stored) as params:
        try:
            yield params.known
        finally:
            for tensor in params.known:  # Pyro leaves marks that pickle cannot take.
                for mark in "unconstrained", "_pyro_subsample":
                    vars(tensor).pop(mark, None)
