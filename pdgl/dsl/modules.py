"""Torch modules in their thousands: making them, naming them and loading their state."""

from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from copy import copy
from typing import Any

from torch import nn

from pdgl.dsl.tensors import copyable

_MODULES_IN_A_SHARE = 32

_BLANK = vars(nn.Module())
_CONTAINERS = [(key, type(part)) for key, part in _BLANK.items() if isinstance(part, Collection)]


class Holder(nn.Module):
    """A module that is quick to make and walk, and can be copied even if a buffer is computed."""

    def __init__(self) -> None:
        """As torch's, in half the time: a large model makes thousands."""
        own = self.__dict__
        own.update(_BLANK)
        for key, container in _CONTAINERS:
            own[key] = container()

    def modules(self, remove_duplicate: bool = True) -> Iterator[nn.Module]:
        """As torch's, but several times as quick, since it spells out no names."""
        if not remove_duplicate:
            return super().modules(False)
        found: dict[int, nn.Module] = {}
        waiting: list[nn.Module | None] = [self]
        while waiting:
            if (module := waiting.pop()) is not None and id(module) not in found:
                found[id(module)] = module
                waiting += list(module._modules.values())[::-1]
        return iter(found.values())

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        modules = self.modules() if recurse else [self]
        held = {id(p): p for m in modules for _, p in m._parameters.items() if p is not None}
        return iter(held.values())

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {"_buffers": {key: copyable(t) for key, t in self._buffers.items()}}


def module_key(kind: str, name: str) -> str:
    """The key that a module holds a part under. Torch reads a dot as a path, and refuses a key
    that is the name of a method, such as `train`.

    >>> module_key("arc", "clinic.Cancer")
    'arc:clinic%2ECancer'
    """
    return f"{kind}:{name.replace('%', '%25').replace('.', '%2E')}"


def unescaped(text: str) -> str:
    """The name that `module_key` spelled as `text`, after its colon."""
    return text.replace("%2E", ".").replace("%25", "%")


def load_in_shares(module: nn.Module, state: Mapping[str, Any], assign: bool) -> Any:
    """`load_state_dict`, a few parts at a time, since torch seeks each one's keys among all.

    None leaves the job to torch: the module is small or has hooks, or the state does not fit it.
    """
    has_hooks = module._load_state_dict_pre_hooks or module._load_state_dict_post_hooks
    if len(module._modules) <= _MODULES_IN_A_SHARE or has_hooks or not isinstance(state, Mapping):
        return None
    try:
        for share, own in _shares(module, state):
            mismatches = nn.Module.load_state_dict(share, own, True, assign)
    except RuntimeError:
        return None
    return mismatches


def _shares(module: nn.Module, state: Mapping[str, Any]) -> list[tuple[nn.Module, dict[str, Any]]]:
    """The module without its parts, and then a few of them at a time, each with its state."""
    bare = copy(module)
    bare.__dict__["_modules"] = {}
    shares: list[tuple[nn.Module, Any]] = [(bare, OrderedDict())]
    homes = {}
    for i, (key, part) in enumerate(module._modules.items()):
        if i % _MODULES_IN_A_SHARE == 0:
            shares.append((nn.Module(), OrderedDict()))
        shares[-1][0]._modules[key], homes[key] = part, shares[-1][1]
    for key, value in state.items():
        homes.get(key.partition(".")[0], shares[0][1])[key] = value
    for _, own in shares:
        own._metadata = getattr(state, "_metadata", None)
    return shares
