"""Lower a model of tables again, with its small tables read and normalised in one pass."""

from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from pdgl import ir
from pdgl.dsl.arcs import Arc
from pdgl.dsl.selection import Selection
from pdgl.dsl.tabular import Tabular
from pdgl.engines.softmax import refresh
from pdgl.ir.arrays import Floats

_LARGEST = 2**12  # numbers in a table; past this, the calls for it alone cost next to nothing
_FIXED = float, np.ndarray
_PLACE = Tensor.data_ptr, Tensor.is_contiguous, attrgetter("shape")


def lower_again(selection: Selection) -> ir.Model:
    """`selection.lower()`, where the selection is all of its layout, with no attention."""
    layout = selection.layout
    if layout.batches or not layout.is_tabular:
        return selection.lower()
    kept = layout.readings
    if (base := kept.get("base")) is not None and base.gamma == selection.gamma:
        if "tables" not in kept or kept["tables"].have_moved():
            kept["tables"] = _Tables(selection.arcs)
        if (model := kept["tables"].read(base)) is not None:
            return model
    kept["base"] = model = selection.lower()
    return model


class _Reading(NamedTuple):
    base: ir.Model
    content: bytes
    logs: Floats
    model: ir.Model | None


class _Tables:
    """The arcs that read a small table straight from a tensor's memory, and the others."""

    def __init__(self, arcs: list[Arc]) -> None:
        self.positions = tuple([i for i, arc in enumerate(arcs) if _is_plain(arc)])
        plain = set(self.positions)
        self.others = [(i, arc) for i, arc in enumerate(arcs) if i not in plain]
        self.cpds: list[Any] = [arcs[i].cpd for i in self.positions]
        self.views = [cpd.memo.view for cpd in self.cpds]  # They keep their addresses taken.
        self.starts = np.cumsum([0, *(view.size for view in self.views)])
        self.widths = np.array([0 if cpd.is_factor else cpd.row_length for cpd in self.cpds])
        self.places = self._places()
        self.last: _Reading | None = None

    def have_moved(self) -> bool:
        """Whether a tensor has been replaced, reshaped or converted."""
        return self._places() != self.places

    def _places(self) -> list[list[Any]]:
        stored = [cpd.stored() for cpd in self.cpds]
        return [list(map(read, stored)) for read in _PLACE]

    def read(self, base: ir.Model) -> ir.Model | None:
        """`base` with the present numbers. None if other arcs have changed, or a table is bad."""
        if not self.cpds or any(arc.lower() is not base.arcs[i] for i, arc in self.others):
            return None
        last = self.last if self.last and self.last.base is base else self._remembered(base)
        content = b"".join(map(np.ndarray.tobytes, self.views))
        if content != last.content or last.model is None:
            numbers, before = np.frombuffer(content), np.frombuffer(last.content)
            logs = last.logs.copy()
            if not refresh(logs, numbers, before, self.starts, self.widths):
                return None
            last = _Reading(base, content, logs, base.refilled(self.positions, logs))
        self.last = last
        return last.model

    def _remembered(self, base: ir.Model) -> _Reading:
        """What each table last gave by itself."""
        memos = [cpd.memo for cpd in self.cpds]
        tables = [memo.lowered for memo in memos]
        logs = np.concatenate([table.log for table in tables], axis=None, dtype=np.float64)
        is_base = tables == [base.arcs[i].cpd for i in self.positions]
        return _Reading(base, b"".join([m.content for m in memos]), logs, base if is_base else None)


def _is_plain(arc: Arc) -> bool:
    cpd = arc.cpd
    if not isinstance(cpd, Tabular) or arc.orders is not None or arc.used is not None:
        return False
    if type(arc.beta) not in _FIXED or type(arc.alpha) not in _FIXED or cpd.memo.lowered is None:
        return False
    return (view := cpd.logs_in_place()) is not None and view.size <= _LARGEST
