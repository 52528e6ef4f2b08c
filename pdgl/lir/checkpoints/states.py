"""All of a model that a step can change, as plain data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdgl.dsl.cpds import Guide
from pdgl.dsl.functions import Function
from pdgl.dsl.loaders import Bookmark, Stream
from pdgl.dsl.modules import unescaped
from pdgl.dsl.pdg import PDG
from pdgl.dsl.tables import Table
from pdgl.ir import Error
from pdgl.lir.averaging import RunningAverage
from pdgl.lir.checkpoints.file import plain
from pdgl.lir.fingerprints.digests import digest
from pdgl.lir.moments import Moments
from pdgl.lir.optimisers import RESTORED
from pdgl.lir.recipes import recipe_name

State = dict[str, Any]

_HIDDEN, _AVERAGE = "hidden:", "average:"


def model_state(model: PDG) -> State:
    """Its `state_dict`, its running averages, and what the user's modules leave out of theirs."""
    state = model.state_dict()
    hidden = {
        _HIDDEN + name: part if isinstance(part, Tensor) else part.get_state()
        for name, part in _hidden(model).items()
        if name not in state
    }
    averages = {
        _AVERAGE + name: torch.from_numpy(own) if isinstance(own, np.ndarray) else own
        for name, cpd in model.named_children()
        if (own := model.optimisers.get((RunningAverage, cpd))) is not None
    }
    return plain({**state, **hidden, **averages}, "the model's state_dict")


def load_model_state(model: PDG, state: Mapping[str, Any]) -> None:
    try:
        model.load_state_dict(
            {k: v for k, v in state.items() if not k.startswith((_HIDDEN, _AVERAGE))}
        )
    except RuntimeError as error:
        raise Error(f"The models have unlike parameters. {error}") from None
    for name, part in _hidden(model).items():
        if (saved := state.get(_HIDDEN + name)) is not None:
            part.data.copy_(saved) if isinstance(part, Tensor) else part.set_state(saved)
    for name, cpd in model.named_children():
        model.optimisers.pop((RunningAverage, cpd), None)
        if (average := state.get(_AVERAGE + name)) is not None:
            own = average.numpy() if isinstance(average, Tensor) else Moments(*average)
            model.optimisers[RunningAverage, cpd] = own
        is_exact = isinstance(cpd, Guide) and cpd.posterior.fit is None
        if is_exact and state[f"{name}._extra_state"].numel():
            raise Error(
                f"{arc_of(name)} was fitted to a function in a focus's context, which a "
                "checkpoint cannot give back. Put that arc in the model."
            )


def _hidden(model: PDG) -> dict[str, Any]:
    """The buffers and the torch generators of the user's modules."""
    return {
        f"{path}.{name}": part
        for key, cpd in model.named_children()
        if isinstance(cpd, Function)
        for path, module in cpd.named_modules(prefix=key)
        for name, part in (vars(module) | module._buffers).items()
        if isinstance(part, torch.Generator)
        or (name in module._non_persistent_buffers_set and part is not None and part.numel())
    }


def arc_of(key: str) -> str:
    """The name of the arc that a key of the state belongs to."""
    return unescaped(key.split("arc:", 1)[-1].partition(".")[0])


def may_start_at_random(model: PDG, key: str) -> bool:
    cpd = model._modules.get(key.removeprefix(_HIDDEN).partition(".")[0])
    if isinstance(cpd, Table):  # Entropy that the system draws has 128 bits.
        return cpd._seed is not None and cpd._seed.entropy >= 2**64  # type: ignore[operator]
    return isinstance(cpd, Function) or key.startswith("guide:")


def streams(model: PDG) -> dict[str, Stream]:
    found = {arc.name: getattr(arc.cpd, "stream", None) for arc in model.layout.data}
    return {name: stream for name, stream in found.items() if stream is not None}


def loader_state(bookmarks: Mapping[str, tuple[Bookmark, Any]]) -> State:
    return {name: (*mark, digest(blocks)) for name, (mark, blocks) in bookmarks.items()}


def load_loader_state(model: PDG, state: Mapping[str, Any]) -> None:
    for name, stream in streams(model).items():
        *mark, batch = state[name]
        if loader_state({name: stream.bookmark()})[name] == state[name]:
            continue
        stream.seek(Bookmark(*mark))
        if digest(stream.bookmark()[1]) != batch:
            raise Error(
                f"The DataLoader of {name} does not give the batch that it gave before. Its rows "
                "have changed, or its order or noise is not decided by its own generator and the "
                "global ones, as with persistent workers."
            )


def optimiser_state(model: PDG) -> list[tuple[str, str, list[str], Any]]:
    """Each entry has a kind, a recipe, the names of its parameters, and the state."""
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    entries: dict[tuple[str, str, tuple[int, ...]], Any] = {}

    def add(kind: str, recipe: str, ids: tuple[int, ...], state: Any) -> None:
        if entries.setdefault((kind, recipe, ids), state) is not state:
            raise Error(
                f"{arc_of(names[ids[0]])} has two optimisers that a checkpoint cannot tell apart. "
                "Make the optimizer once, or give it as a functools.partial."
            )

    for key, state in model.optimisers.items():
        if key[0] is RESTORED:
            add(key[1], key[2], key[3], state)
        elif isinstance(state, torch.optim.Optimizer):
            recipe, ids = recipe_name(key[0][0]), tuple(each[1] for each in key)
            groups = [{k: v for k, v in g.items() if k != "params"} for g in state.param_groups]
            first = state.param_groups[0]["params"][0]
            is_joint = isinstance(state, torch.optim.LBFGS)
            add("optimiser", recipe, ids, (groups, state.state[first] if is_joint else None))
        elif key[0] is not RunningAverage:
            add("parameter", recipe_name(key[0]), (key[1],), state)
    return [
        (kind, recipe, [names[i] for i in ids], plain(state, "an optimiser's state"))
        for (kind, recipe, ids), state in entries.items()
        if all(i in names for i in ids)
    ]


def load_optimiser_state(model: PDG, entries: list[tuple[str, str, list[str], Any]]) -> None:
    """A torch optimiser's state waits under `RESTORED` until a step makes that optimiser."""
    for key in [key for key in model.optimisers if key[0] is not RunningAverage]:
        del model.optimisers[key]
    ids = {name: id(parameter) for name, parameter in model.named_parameters()}
    for kind, recipe, names, state in entries:
        model.optimisers[RESTORED, kind, recipe, tuple(ids[name] for name in names)] = state
