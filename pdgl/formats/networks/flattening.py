"""Ties and schedules, which say how a model changes and which no network's file can hold."""

from pdgl.formats.networks.exporting import UnfitError
from pdgl.ir import Cpd, Factor, Model, Table

_INSTEAD = (
    "Keep the model as .pdgl. To save its present numbers alone, use `pdgl convert --flatten` or "
    "`pdgl.save(…, flatten=True)`."
)


def check_flat(model: Model, holder: str) -> None:
    """Refuse a model that has a schedule, or that uses one table twice."""
    if model.schedule:
        raise UnfitError(holder, "the foci and the schedule", _INSTEAD)
    users: dict[tuple[Cpd, int], str] = {}
    for arc in (arc for arc in model.arcs if isinstance(arc.cpd, Table | Factor)):
        if len(set(slots := arc.slots.tolist())) < len(slots):
            raise UnfitError(holder, f"the tie among the members of {arc.name}", _INSTEAD)
        for slot in slots:
            if (first := users.setdefault((arc.cpd, slot), arc.name)) != arc.name:
                raise UnfitError(holder, f"the tie between {first} and {arc.name}", _INSTEAD)
