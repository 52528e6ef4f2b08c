"""Checking an import against the program itself, at fresh latent values and parameters."""

from collections.abc import Collection, Iterator, Sequence, Set
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from pdgl.dsl.random_states import random_states_kept
from pdgl.pyro.claims import Claim
from pdgl.pyro.computations import Computation
from pdgl.pyro.distributions import example
from pdgl.pyro.sites import Run, Site

_NUDGE = 0.1

_HIDDEN_STATE = (
    "It depends on something that cannot be recorded, such as a counter, a random generator of its "
    "own, a closure inside its distribution or compiled code. Compute it with tensor operations "
    "from the arguments, `pyro.param` and `pyro.sample`"
)


@contextmanager
def nudged(parameters: Collection[Tensor]) -> Iterator[None]:
    """Move the parameters a little, keeping their signs, so that no symmetry hides a fault."""
    saved = [(parameter, parameter.data) for parameter in parameters]
    try:
        for parameter, data in saved:
            noise = torch.empty_like(data).uniform_(-_NUDGE, _NUDGE)
            parameter.data = data + noise * torch.where(data == 0, 1.0, data)
        yield
    finally:
        for parameter, data in saved:
            parameter.data = data


def check_same_sites(first: Run, second: Run) -> None:
    for one, other in zip_longest(first.sites.values(), second.sites.values()):
        if one is None or other is None or one.label != other.label:
            odd = one if one and (one.in_guide, one.name) not in second.sites else other or one
            raise odd.refusal("it comes and goes between runs. Use `poutine.mask` to switch it off")
        if _outline(one) != _outline(other):
            raise one.refusal(f"its kind, shape or scale changes between runs. {_HIDDEN_STATE}")


def check_claim(
    claim: Claim,
    computation: Computation,
    names: Sequence[str],
    trials: Sequence[Run],
    parameters: Set[Tensor],
) -> None:
    """Compare values and gradients, with the trials as the draws of one call.

    `names` are the latent sites that the computation reads.
    """
    sites = [trial.sites[claim.site.in_guide, claim.site.name] for trial in trials]
    draws = [[trial.latents[name].draw for trial in trials] for name in names]
    lead = (len(trials) if names else 1,)
    try:
        found = computation.at([torch.stack(values) for values in draws], lead)
        results = [claim.of(site) for site in sites]
        if claim.form == "distribution":
            values = [site.fields["value"] for site in sites]
            results = [d.log_prob(value) for d, value in zip(results, values, strict=True)]
            found, expected = _by_trial(found.log_prob(torch.stack(values)), torch.stack(results))
        else:
            found, expected = torch.broadcast_tensors(found, torch.stack(results))
    except Exception as error:
        raise claim.site.refusal(f"it fails at other values ({error}). {_HIDDEN_STATE}") from error
    is_drawn = claim.form == "distribution" and claim.site.in_guide
    if not agree(found, expected) or (
        is_drawn and not _draws_agree(claim, computation, draws, sites)
    ):
        raise claim.site.refusal(f"another run gives it other numbers. {_HIDDEN_STATE}")
    drawn = {value for values in draws for value in values}
    inputs = [leaf for leaf in _leaves_of(found, expected) if leaf in parameters or leaf in drawn]
    weights = torch.rand_like(expected, dtype=torch.float32) if inputs else None
    gradients = (_gradients(result, weights, inputs) for result in (found, expected))
    if not all(map(_gradients_agree, *gradients)):
        raise claim.site.refusal(
            "its gradient is not that of its tensor operations. Leave out any hooks on tensors, "
            "and any change in place under `no_grad`"
        )


def agree(found: Tensor, expected: Tensor) -> bool:
    """Whether they differ by no more than rounding can explain, which is most in a sum."""
    if not expected.numel() or not expected.is_floating_point():
        return torch.equal(found, expected)
    if found.equal(expected):
        return True
    found, tolerance = (
        found.detach().to(expected),
        max(1e-3, torch.finfo(expected.dtype).eps ** 0.5),
    )
    sizes = expected.detach().abs().nan_to_num(0.0, 0.0)
    return torch.allclose(found, expected, tolerance, tolerance * float(sizes.mean()) + 1e-6, True)


def _draws_agree(
    claim: Claim, computation: Computation, draws: list[list[Tensor]], sites: Sequence[Site]
) -> bool:
    """A distribution may draw from other tensors than those that it scores with."""
    rebuilt = computation.at([values[0][None] for values in draws], (1,))
    with random_states_kept():
        found = example(rebuilt)
    return agree(found, example(claim.of(sites[0])))


def _by_trial(found: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
    """`PerDraw` gives only the total of each draw."""
    if found.shape == expected.shape:
        return found, expected
    return found, expected.reshape(len(expected), -1).sum(1)


def _leaves_of(*results: Tensor) -> list[Tensor]:
    """The tensors that autograd would give a gradient. Most of a program's are not among them."""
    seen: set[Any] = set()
    waiting: list[Any] = [result.grad_fn for result in results]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


def _gradients(result: Tensor, weights: Any, inputs: Sequence[Tensor]) -> Sequence[Tensor | None]:
    """Of the weighted sum of the entries that are finite."""
    if not (result.requires_grad and inputs):
        return [None] * len(inputs)
    weights = torch.where(result.isfinite(), weights, 0.0).to(result)
    return torch.autograd.grad(result, inputs, weights, retain_graph=True, allow_unused=True)


def _gradients_agree(found: Tensor | None, expected: Tensor | None) -> bool:
    if found is None or expected is None:
        return not any(g is not None and g.nan_to_num().any() for g in (found, expected))
    if found.equal(expected):
        return True
    finite = found.isfinite() & expected.isfinite()
    return agree(found[finite], expected[finite])


def _outline(site: Site) -> tuple[Any, ...]:
    """All that is not on the tape."""
    whole, states, scale, mask = map(site.fields.get, ("whole", "states", "scale", "mask"))
    return (
        site.kind,
        whole is not None and (whole.batch_shape, whole.event_shape),
        None if states is None else states.tolist(),
        [None if isinstance(weight, Tensor) else weight for weight in (scale, mask)],
    )
