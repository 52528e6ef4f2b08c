"""All that a solve depends on, but for what it reads `afresh`."""

from collections.abc import Hashable
from typing import Any

import torch
from torch.distributions import Distribution

from pdgl.engines.interface import Guides, Sampling
from pdgl.engines.noise import is_cut
from pdgl.engines.recent import confidence_key
from pdgl.engines.replay.operations import autocasts
from pdgl.ir import Factor, Model, Point, Rows, Table


def situation(model: Model, sampling: Sampling, *settings: Hashable) -> Hashable | None:
    """Among the solves of one plan. None if this one is not to be replayed."""
    like = model.like
    if sampling.purpose == "report" or sampling.scored or like is None or is_cut():
        return None
    if not (like.is_cpu or like.is_cuda) or not torch.is_grad_enabled():
        return None
    found: list[Any] = [model.gamma, like.dtype, like.device, surroundings(sampling.guides)]
    found += sampling.purpose, sampling.draws, sampling.controlled, sampling.compiling
    found += tuple(sampling.held), settings
    for arc in model.arcs:
        cpd: Any = arc.cpd
        if type(cpd) is Rows:
            if not cpd.is_complete:
                return None
            weight = None if cpd.weights is None else cpd.weights.sum()
            part = cpd.part and (cpd.part.places is None, *cpd.part[1:])
            cpd = len(cpd.cells), weight if part is None else weight is None, cpd.plate, part
        elif type(cpd) is Table:
            cpd = None if cpd.claims is None else cpd.claims.tobytes()
        elif type(cpd) is Point or type(cpd) is Factor:
            cpd = None
        found += cpd, confidence_key(arc.beta), confidence_key(arc.alpha)
    return tuple(found)


def surroundings(guides: Guides) -> Hashable:
    """The part that lies outside the model: torch's settings, and which tensors the guides have.

    A routine holds those that it uses, so their ids stay theirs.
    """
    found: list[Any] = [torch.get_default_dtype(), autocasts(), Distribution._validate_args]
    for guide in guides.values():
        if type(guide) is not dict:
            found += guide.is_new, id(guide.parameters), id(guide.centre), id(guide.barred)
    return tuple(found)
