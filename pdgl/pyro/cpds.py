"""The cpds of an imported program."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
from pyro.params.param_store import normalize_param_name
from torch import Tensor
from torch.distributions import transform_to

from pdgl import ir
from pdgl.dsl.cpds import Precedence
from pdgl.dsl.functional import Functional
from pdgl.dsl.pdg import PDG, as_model
from pdgl.pyro.claims import Form
from pdgl.pyro.computations import Computation
from pdgl.pyro.distributions import Subsample
from pdgl.pyro.members import Reading

_KINDS = {"value": ir.Deterministic, "potential": ir.Potential}


class Imported(Functional):
    flat = False

    def __init__(self, name: str, like: Tensor) -> None:
        super().__init__(name)
        self.like = like.clone()

    def typical(self) -> tuple[Precedence, Tensor] | None:
        return Precedence.MODULE, self.like


class SiteCpd(Imported):
    """One claim of a site. `family` is the shape of its members, with 1 for each axis that a
    potential is summed along. With no `readings`, it ignores the values that it is given."""

    def __init__(
        self,
        name: str,
        like: Tensor,
        form: Form,
        recorded: Computation,
        readings: Sequence[Reading],
        family: tuple[int, ...],
    ) -> None:
        super().__init__(name, like)
        self.form, self.recorded, self.readings = form, recorded, readings
        self.kind = _KINDS.get(form, ir.Density)
        self._family = family

    def forward(self, *sources: Tensor) -> Any:
        given = iter(sources)
        values = [reading.value([*islice(given, reading.width)]) for reading in self.readings]
        draws, rows = (max([v.shape[axis] for v in values], default=1) for axis in (0, 1))
        lead = draws, rows, 1
        result = self.recorded.at([_by_draw(value, draws, rows) for value in values], lead)
        if self.form == "logits":
            return result.reshape(draws, rows, -1, result.shape[-1])
        if self.form == "potential":
            kept = self._family or (1,) * (result.ndim - len(lead))
            return result.sum_to_size(lead + kept).reshape(draws, rows, -1)
        return result


class Subsampling(Imported):
    """The places of a plate's subsample. They are held as floats, in a type that keeps them."""

    def __init__(self, name: str, like: Tensor, size: int, count: int) -> None:
        super().__init__(name, like)
        self.size, self.count = size, count

    def forward(self) -> Subsample:
        is_exact = self.size * torch.finfo(self.like.dtype).eps <= 2
        return Subsample(self.size, self.count, self.like if is_exact else self.like.double())


class Anchor(Imported):
    """The number 0, for the variable of a potential that depends on no latent value."""

    kind = ir.Deterministic

    def forward(self) -> Tensor:
        return self.like.new_zeros(())


def params(model: PDG, *, unconstrained: bool = False) -> dict[str, Tensor]:
    """The parameters that came from Pyro programs, by their Pyro names, as `pyro.param` gives them.

    With `unconstrained`, they are the tensors that an optimiser moves. As in Pyro's own
    optimisers, a dot takes the place of the `$$$` after the name of a module.
    """
    found = {}
    for module in as_model(model).modules():
        for key, param in module.params.items() if isinstance(module, Computation) else ():
            tensor = module.get_parameter(key)
            value = tensor if unconstrained else transform_to(param.constraint)(tensor)
            found[normalize_param_name(param.name)] = value
    return found


def _by_draw(value: Tensor, draws: int, rows: int) -> Tensor:
    """[draw · row, *shape], or [1, *shape] if it is the same for all."""
    if value.shape[:2] not in ((1, 1), (draws, rows)):
        value = value.expand(draws, rows, *value.shape[2:])
    return value.flatten(0, 2)
