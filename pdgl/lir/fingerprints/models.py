"""What tells one model, data set or focus from another, in any process."""

from collections.abc import Callable, Hashable, Mapping
from functools import cache, partial
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from torch import nn
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.cpds import Cpd, Use
from pdgl.dsl.data import Data
from pdgl.dsl.fixed import Fixed
from pdgl.dsl.foci import Focus, Together
from pdgl.dsl.functions import Function
from pdgl.dsl.layout import Layout
from pdgl.dsl.pdg import PDG
from pdgl.lir.fingerprints.code import FLOATS, SCALARS, Kinds, code_digest
from pdgl.lir.fingerprints.digests import ARRAYS, digest
from pdgl.lir.recipes import recipe_name, recipe_of


def arc_digests(layout: Layout, kinds: Kinds) -> dict[str, str]:
    """For each arc, of all that control cannot change: variables, confidences, rows and code."""
    code = cache(partial(cpd_code, kinds=kinds))
    domains = [(v.name, _states(v), v.space) for v in layout.variables]
    return {
        name: digest(
            [
                [domains[v] for end in (arc.sources, arc.targets) for v in end.ravel().tolist()],
                [arc.sources.shape, arc.slots, layout.uses[arc.cpd][0].name],
                [None if isinstance(c, nn.Parameter) else c for c in (arc.beta, arc.alpha)],
                [type(arc.cpd).__name__, _claim(arc, code)],
            ]
        )
        for name, arc in layout.arcs.items()
    }


def differing(these: Mapping[str, str], those: Mapping[str, str]) -> list[str]:
    return [name for name in {**these, **those} if these.get(name) != those.get(name)]


def _states(variable: ir.Variable) -> Any:
    return variable.states if isinstance(variable.states, tuple) else len(variable.states)


def _claim(arc: Arc, code: Callable[[Any], str]) -> Any:
    cpd = arc.cpd
    if isinstance(cpd, Data) and cpd.stream is not None:
        return cpd.count, cpd.batch, _rows(cpd.stream.loader.dataset)
    if isinstance(cpd, Data):
        assert isinstance(arc.observed, ir.Rows)
        return cpd.batch, arc.observed.cells, [cpd.get_buffer(k.buffer) for k in arc.reading or ()]
    if isinstance(cpd, Function):
        return cpd.kind.__name__, code(cpd)
    if isinstance(cpd, Fixed):
        return cpd.title, code(cpd)
    if isinstance(arc.observed, ir.Point):
        return arc.observed.states
    stated = vars(cpd).get("_formula")
    return getattr(cpd, "claims", None) if stated is None else stated.body


def _rows(dataset: Any) -> Any:
    """Those that a DataLoader's data set holds in memory."""
    if isinstance(dataset, TensorDataset):
        return dataset.tensors
    if isinstance(dataset, Subset):
        return _rows(dataset.dataset), np.asarray(dataset.indices)
    if isinstance(dataset, ConcatDataset):
        return list(map(_rows, dataset.datasets))
    if isinstance(dataset, (list, tuple, *ARRAYS)):
        return None if isinstance(dataset, np.memmap) else dataset
    held = getattr(dataset, "__dict__", {}).values()
    return [_rows(part) for part in held if isinstance(part, (TensorDataset, Subset, *ARRAYS))]


def cpd_code(cpd: Cpd, kinds: Kinds) -> str:
    """The digest of the Python that a cpd runs, if any."""
    held = [getattr(cpd, "function", None), getattr(cpd, "opaque", None), *cpd.children()]
    return code_digest(held, kinds)


def compiled_stamp(model: ir.Model) -> Hashable:
    """Of the code of the cpds that are functions, of the Python values that it reads, and of
    which tensors and hooks they hold."""
    functions: Any = (arc.cpd.function for arc in model.arcs if isinstance(arc.cpd, ir.Computed))
    cpds = [function.cpd for function in functions]
    held = [_held(module) for cpd in cpds for module in cpd.modules()]
    return *[cpd_code(cpd, SCALARS) for cpd in cpds], *held


def _held(module: nn.Module) -> tuple[int, ...]:
    tensors = *module._parameters.values(), *module._buffers.values()
    hooks = *module._forward_pre_hooks, *module._forward_hooks, *module._backward_hooks
    return *map(id, tensors), *hooks


def optimiser_digest(optimizer: Any, kinds: Kinds) -> str:
    code = code_digest(optimizer, kinds) if isinstance(optimizer, FunctionType) else ""
    return recipe_name(recipe_of(optimizer)) + code


class FocusDigests:
    """A number for each focus, with the model's parts known by their names in it."""

    def __init__(self, model: PDG) -> None:
        self._model = model
        self._known: WeakKeyDictionary[Focus | Together, int] = WeakKeyDictionary()
        self._names = {id(part): name for name, part in model.named_modules()}
        self._names |= {id(part): name for name, part in model.named_parameters()}

    def __getitem__(self, focus: Focus | Together) -> int:
        if focus not in self._known:
            self._known[focus] = int(digest(self._described(focus))[:7], 16)
        return self._known[focus]

    def _described(self, part: Any) -> Any:
        if id(part) in self._names and isinstance(part, nn.Module | nn.Parameter):
            return self._names[id(part)]
        if isinstance(part, Together):
            return part.count, self._described(part.foci)
        if isinstance(part, Focus):
            masks = self._described((part.attend, part.control, part.context))
            return part.name, part.gamma, optimiser_digest(part.optimizer, FLOATS), masks
        if isinstance(part, PDG):
            cpds = [cpd for cpd in part.layout.uses if id(cpd) not in self._names]
            tensors = (t for cpd in cpds for t in cpd.state_dict(keep_vars=True).values())
            return arc_digests(part.layout, FLOATS), self._described(tuple(tensors))
        if isinstance(part, Use):
            return self._described(part.cpd), part.index
        if isinstance(part, Mapping):
            return self._described(tuple(part.items()))
        if isinstance(part, tuple):
            return [self._described(each) for each in part]
        if isinstance(part, Cpd | nn.Parameter):
            return type(part).__name__
        if isinstance(part, int) and not isinstance(part, bool):
            return float(part)
        if isinstance(part, FunctionType | partial):
            return code_digest(part, FLOATS)
        return getattr(part, "__name__", "") if callable(part) else part
