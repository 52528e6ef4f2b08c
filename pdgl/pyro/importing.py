"""`from_pyro`: a Pyro program as a PDG whose bound is the program's negative ELBO.

The program runs once to make its parameters, once under a recorder, and a few times more at fresh
values, against which each site's slice of the record is checked.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pyro
import torch
from pyro.poutine.guide import GuideMessenger
from torch import Tensor

from pdgl.dsl.arguments import kind_of
from pdgl.dsl.collecting import collected
from pdgl.dsl.pdg import PDG
from pdgl.dsl.random_states import random_states_kept
from pdgl.ir import Error
from pdgl.pyro.claims import Claims
from pdgl.pyro.computations import Computation
from pdgl.pyro.recorder import Recorder
from pdgl.pyro.sites import Program, Run
from pdgl.pyro.store import Param, private_params
from pdgl.pyro.verification import check_claim, check_same_sites, nudged
from pdgl.pyro.wiring import Wiring

_TRIALS = 3


def from_pyro(
    model: Callable[..., Any], *args: Any, guide: Callable[..., Any] | None = None, **kwargs: Any
) -> PDG:
    """The PDG, at γ = 1, whose bound is the negative ELBO of `model(*args, **kwargs)`.

    Each site has an arc of its own name, with `guide.` in front for those of the guide. Latent
    sites that no guide draws get automatic guides, or are summed out if they are finite. A program
    that cannot be represented faithfully is an `Error` that names the site.

    >>> import pyro.distributions as dist
    >>> def program(ys):
    ...     mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
    ...     with pyro.plate("rows", len(ys)):
    ...         pyro.sample("y", dist.Normal(mean, 1.0), obs=ys)
    >>> list(from_pyro(program, torch.tensor([1.0, 2.0])).arcs)
    ['mean', 'data.y', 'y']
    """
    if not (callable(model) and (guide is None or callable(guide))):
        wrong = kind_of(guide if callable(model) else model)
        raise Error(f"from_pyro takes the model and the guide as functions, not {wrong}.")
    if isinstance(inner := pyro.poutine.unwrap(guide), GuideMessenger):
        if inner is not guide:
            raise Error("A guide that is a messenger takes no handlers. Put them on its model.")
        # It runs the model for itself, whose observations are no part of the guide.
        guide = pyro.poutine.block(guide, hide_fn=lambda site: site["is_observed"])
    bound = None if guide is None else partial(guide, *args, **kwargs)
    with random_states_kept(), torch.enable_grad(), private_params() as known:
        program, first = _first_run(Program(partial(model, *args, **kwargs), bound))
        with pyro.validation_enabled(False):
            return collected(PDG(list(_arcs(program, first, known)), gamma=1))


def _first_run(program: Program) -> tuple[Program, Run]:
    """A run with Pyro's checks, at moderate values, or if those fail at the prior's own."""
    try:
        return program, _checked_run(program)
    except Error:
        program = replace(program, tame=False)
    return program, _checked_run(program)


def _checked_run(program: Program) -> Run:
    run = Run(program)
    for site in run.sites.values():
        is_stray = site.kind == "latent" and (False, site.name) not in run.sites
        if is_stray and not site.fields["auxiliary"]:
            raise site.refusal("the model has no such site. Rename it, or mark it `is_auxiliary`")
        if site.kind in ("latent", "observed"):
            try:
                site.fields["whole"].log_prob(site.fields["value"])
            except (ValueError, RuntimeError, IndexError, NotImplementedError) as error:
                cause = str(error).split(", but found invalid values")[0].rstrip(".")
                raise site.refusal(f"its log-probability fails: {cause}") from error
    if all(site.kind == "subsample" for site in run.sites.values()):
        raise Error("The program has no `pyro.sample` site, so it states no belief.")
    return run


def _arcs(program: Program, first: Run, known: Mapping[Tensor, Param]) -> Iterator[PDG]:
    recorder = Recorder()
    run, tape = Run(program, recorder), recorder.tape
    slices = {claim: claim.on(tape) for claim in Claims(run, tape)}
    for claim, part in slices.items():
        if faults := [recorder.faults[ref] for ref in part.latents if ref in recorder.faults]:
            raise claim.site.refusal(faults[0])
    parameters = [tensor for tensor in known if tensor.is_floating_point()]
    wanted = set(parameters)
    unchecked = {
        site.name
        for site in first.sites.values()
        if site.kind == "deterministic"
        or (site.kind == "observed" and not site.fields["bare"]._validate_args)
    }
    with nudged(parameters):
        trials = [Run(program) for _ in range(_TRIALS)]
        for other in first, *trials:
            check_same_sites(run, other)
        wiring = Wiring(run, tape, trials, unchecked)
        yield from wiring.subsamples()
        for claim, part in slices.items():
            computation, latents = Computation(part, tape, known), run.sources(part.latents)
            check_claim(claim, computation, [each.name for each in latents], trials, wanted)
            yield wiring.arcs(claim, computation, latents)
