"""Changes in place as pure functions, so that a tape never changes a value that it holds."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pdgl.pyro.tape import leaves

_IN_PLACE = {f"__{op}__" for op in ("setitem", "iand", "ior", "ixor", "ilshift", "irshift")}


def written_by(name: str, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
    """The tensor that a call of the torch function `name` changes in place."""
    in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
    changes = (in_place and name != "requires_grad_") or kwargs.get("inplace")
    target = args[0] if changes and args else kwargs.get("out")
    return target if isinstance(target, Tensor) else None


def storage_of(tensor: Tensor) -> int:
    """A number that a tensor shares with its views."""
    return tensor.untyped_storage()._cdata if tensor.layout is torch.strided else id(tensor)


def places_in(whole: Tensor, view: Tensor) -> Tensor | None:
    """Where each entry of `view` lies in `whole.flatten()`, if all do."""
    if view.dtype != whole.dtype:
        return None
    cells = torch.arange(whole.untyped_storage().nbytes() // whole.element_size())
    own, seen = (cells.as_strided(t.shape, t.stride(), t.storage_offset()) for t in (whole, view))
    places = torch.full_like(cells, -1).put(own, torch.arange(whole.numel())).take(seen)
    return places.to(whole.device) if (places >= 0).all() else None


def on_a_copy(function: Callable[..., Any], target: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
    """What an in-place `function` makes of `target`, which stays as it is."""
    copy = target.clone()
    for other in leaves((args, kwargs)):
        if isinstance(other, Tensor):  # Under vmap, this gives the copy an axis for the draws.
            copy = copy + other.new_zeros((), dtype=copy.dtype)
    function(copy, *args, **kwargs)
    return copy


def scattered(whole: Tensor, places: Tensor, view: Tensor) -> Tensor:
    return whole.flatten().scatter(0, places.flatten(), view.flatten()).reshape(whole.shape)


def gathered(whole: Tensor, places: Tensor) -> Tensor:
    return whole.flatten()[places.flatten()].reshape(places.shape)
