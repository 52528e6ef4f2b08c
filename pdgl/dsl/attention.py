"""φ ⊙ model: the arcs that an attention mask sees, with their confidences scaled."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from torch import Tensor

from pdgl.dsl.arcs import Arc, Confidence, fixed, of_members
from pdgl.dsl.data import Data
from pdgl.dsl.foci import Mask
from pdgl.dsl.layout import Layout
from pdgl.dsl.logp import LogProbabilities
from pdgl.dsl.masks import Part, arcs_named, index_of, last_of_each, members, whole
from pdgl.dsl.weights import Weight, as_weight, joined, scaled, spread
from pdgl.ir import Error

_Rule = tuple[Part, Weight]
"""Some members of an arc, and the attention to them."""

_FULL = Weight(1.0, 1.0)
_LONE = whole((), None)


def attended(
    layout: Layout,
    mask: Mask | None,
    gamma: float,
    count: int | None = None,
    context: Collection[Arc] = (),
    logp: LogProbabilities | None = None,
) -> list[Arc]:
    """The arcs and members that `mask` sees, in the model's order, in each of `count` problems.

    A part of a family overrides the whole, and a later key an earlier one. The arcs of `context`
    are seen unless the mask names them.
    """
    if mask is None and count is None:
        return list(layout.arcs.values())
    logp = LogProbabilities(layout) if logp is None else logp
    rest, wholes, parts = _read(mask, layout, count, logp)
    if rest.is_exactly(0):
        wholes = dict.fromkeys(context, _FULL) | wholes
    candidates: Collection[Arc] = layout.arcs.values()
    if rest.is_exactly(0):
        candidates = sorted(wholes.keys() | parts.keys(), key=lambda arc: arc.position)
    seen = []
    for arc in candidates:
        weight = wholes.get(arc, rest)
        is_whole = count is None and arc not in parts
        if is_whole and type(weight.beta) is float and type(weight.alpha) is float:
            found = _by_number(arc, weight)
        elif is_whole and weight.from_logp:
            found = _by_row(arc, weight, layout)
        else:
            rules = [] if weight.is_exactly(0) else [(whole(arc.shape, count), weight)]
            found = _by_member(arc, rules + parts.get(arc, []), layout, gamma, count is not None)
        if found is not None:
            seen.append(found)
    return seen


def _read(
    mask: Mask | None, layout: Layout, count: int | None, logp: LogProbabilities
) -> tuple[Weight, dict[Arc, Weight], dict[Arc, list[_Rule]]]:
    """The mask's weight for the rest, for each arc that it names whole, and for parts of arcs."""
    weights = {**dict.fromkeys(mask, 1.0), ...: 0.0} if isinstance(mask, tuple) else mask or {}
    rest = as_weight(weights.get(..., 1.0), logp, "the rest")
    wholes: dict[Arc, Weight] = {}
    parts: dict[Arc, list[_Rule]] = {}
    read: dict[int, Weight] = {}  # A function that several keys share is called once.
    for key, given in weights.items():
        if key is ...:
            continue
        arcs, index = arcs_named(layout, key), index_of(key)
        weight = read[id(given)] = read.get(id(given)) or as_weight(given, logp, arcs[0].name)
        for arc in arcs:
            if index is None:
                wholes[arc] = weight
            else:
                part = members(arc, index, count, tied=len(arcs) > 1)
                parts.setdefault(arc, []).append((part, weight))
    return rest, wholes, parts


def _by_number(arc: Arc, weight: Weight) -> Arc | None:
    """The whole arc under plain numbers, or None if they hide it."""
    if weight.beta == 1 == weight.alpha:
        return arc
    if weight.beta == 0 and (weight.alpha == 0 or isinstance(arc.cpd, Data)):
        return None
    _check_hardness(arc, arc.beta, weight)
    return _scaled(arc, weight.beta, weight.alpha)


def _by_row(arc: Arc, weight: Weight, layout: Layout) -> Arc:
    """`_by_member`, for one weight that follows `logp`, under which every member stays."""
    _check_hardness(arc, arc.beta, weight)
    part = whole(arc.shape, None) if arc.shape else _LONE
    beta = alpha = spread(weight.beta, part, layout, arc.name, True)
    if weight.alpha is not weight.beta:
        alpha = spread(weight.alpha, part, layout, arc.name, True)
    return _scaled(arc, beta, alpha)


def _by_member(
    arc: Arc, rules: list[_Rule], layout: Layout, gamma: float, numbered: bool
) -> Arc | None:
    """The members that are seen, each under the last rule that names it, or None if none is.

    If the step's problems are `numbered`, a member comes once for each problem that sees it.
    """
    if not rules:
        return None
    for part, weight in rules:
        _check_hardness(arc, of_members(arc.beta, part.items), weight)
    items, problems = rules[0][0].items, rules[0][0].problems
    if len(rules) > 1:
        items = np.concatenate([part.items for part, _ in rules])
        problems = np.concatenate([part.problems for part, _ in rules])
    sizes = [len(part.items) for part, _ in rules]
    beta = alpha = joined(
        [spread(w.beta, p, layout, arc.name, w.from_logp) for p, w in rules], sizes
    )
    if any(w.alpha is not w.beta for _, w in rules):
        alpha = joined([spread(w.alpha, p, layout, arc.name, w.from_logp) for p, w in rules], sizes)
    kept = last_of_each(problems * len(arc.slots) + items if numbered else items)
    if _may_hide(rules, beta, gamma):
        visible = _nonzero(beta, len(items))
        if not (isinstance(arc.cpd, Data) or alpha is beta):
            visible = visible | _nonzero(alpha, len(items))
        kept = kept[visible[kept]]
    if not len(kept):
        return None
    if numbered:
        arc = arc.take(items[kept]).but(problems=problems[kept])
    elif len(kept) < len(arc.slots):
        arc = arc.take(items[kept])
    return _scaled(arc, of_members(beta, kept), of_members(alpha, kept))


def _may_hide(rules: list[_Rule], for_beta: Confidence, gamma: float) -> bool:
    """Whether members with no weight are to be looked for and left out."""
    if all(isinstance(weight.beta, float) and weight.beta for _, weight in rules):
        return False
    if gamma == 0 and isinstance(for_beta, Tensor) and for_beta.requires_grad:
        return False  # They change no value, so they can stay and give their gradient.
    # Under a weight that follows the parameters, the structure would change within a step.
    return not any(weight.from_logp for _, weight in rules)


def _nonzero(scale: Confidence, size: int) -> Any:
    """For each of `size` members, whether it has any weight in any row."""
    return np.broadcast_to(np.atleast_2d(fixed(scale) != 0).any(axis=0), size)


def _scaled(arc: Arc, for_beta: Confidence, for_alpha: Confidence) -> Arc:
    alpha = arc.alpha if isinstance(arc.cpd, Data) else scaled(arc.alpha, for_alpha)
    return arc.but(beta=scaled(arc.beta, for_beta), alpha=alpha)


def _check_hardness(arc: Arc, beta: Confidence, weight: Weight) -> None:
    """Refuse a weight that the members with confidence `beta` cannot take."""
    if isinstance(weight.beta, Tensor) or weight.beta < 0:
        is_hard = beta == math.inf if type(beta) is float else np.any(fixed(beta) == math.inf)
        if is_hard:
            raise Error(
                f"{arc.name} is hard, so it is either seen or not: its attention cannot be "
                "negative or a tensor. Give it 1 or 0, or give the arc a finite beta."
            )
    elif weight.beta == math.inf and (arc.cpd.is_factor or np.any(fixed(beta) < 0)):
        raise Error(f"{arc.name} is a factor or is disbelieved, so attention cannot make it hard.")
