"""The variables of a recorded run, and the arcs that its claims make among them."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from pdgl.dsl.cpds import Use, hard
from pdgl.dsl.pdg import PDG
from pdgl.dsl.variables import Real, Var, VarArray
from pdgl.ir.arrays import Ints
from pdgl.pyro.claims import Claim
from pdgl.pyro.computations import Computation
from pdgl.pyro.cpds import Anchor, SiteCpd, Subsampling
from pdgl.pyro.members import Reading, picks_of
from pdgl.pyro.sites import Latent, Run, Site
from pdgl.pyro.tape import Tape

_MOST_JOINT_STATES = 4096


class Wiring:
    """`run` is on `tape`, and `trials` are other runs. The data of `unchecked` sites, which have
    `validate_args=False`, may lie outside their support."""

    def __init__(self, run: Run, tape: Tape, trials: Sequence[Run], unchecked: set[str]) -> None:
        self._run, self._tape, self._trials, self._unchecked = run, tape, trials, unchecked
        self._like = _like(run)
        self._variables: dict[str, Any] = {}
        self._scaled: set[str] = set()
        self._families: list[set[str]] = []

    def subsamples(self) -> Iterator[PDG]:
        for site in self._run.sites.values():
            if site.kind == "subsample":
                size, count = site.fields["size"], site.fields["count"]
                self._variables[site.name] = places = Real(site.name, count, shared=True)
                yield hard(Subsampling(site.name, self._like, size, count)) >> places

    def arcs(self, claim: Claim, computation: Computation, latents: Sequence[Latent]) -> PDG:
        """The claim's arc, where `computation` reads the `latents`."""
        laid = [self._picks(claim, computation, latents, at) for at in range(len(latents))]
        # A potential is summed along each axis on which its members would read the same entries.
        family = np.broadcast_shapes(*(picks.shape for picks in laid if picks is not None))
        family = _members(claim) if claim.form == "logits" else family
        readings = [
            Reading(
                tuple(latent.draw.shape),
                latent.states is not None,
                None if picks is None else np.broadcast_to(picks, family).flatten(),
            )
            for latent, picks in zip(latents, laid, strict=True)
        ]
        self._check_entropies(claim, latents)
        sources: list[Any] = []
        for latent, reading in zip(latents, readings, strict=True):
            variable = self._variable(latent.name)
            if not latent.is_array:
                sources.append(variable)
            else:
                picks = reading.picks
                sources.extend(variable if picks is None else [_flat(variable)[picks]])
        cpd = SiteCpd(claim.name, self._like, claim.form, computation, readings, family)
        use = cpd.weighted(claim.beta, claim.alpha)
        if claim.form != "potential":
            return _arc(sources, use, _flat(self._variable(claim.target, claim.site)))
        if sources:
            return _arc(sources[:-1], use, sources[-1])
        anchor = Real(claim.name, shared=True)
        return Anchor(f"data.{claim.name}", self._like) >> anchor << use

    def _variable(self, name: str, site: Site | None = None) -> Any:
        if name not in self._variables:
            latent = self._run.latents.get(name)
            if latent is None or latent.states is None:
                sites = self._run.sites  # The model has the last word on the support.
                site = sites.get((False, name)) or sites.get((True, name)) or site
                assert site is not None
                shape = tuple(site.fields["value"].shape)
                made: Any = Real(name, shape, support=self._support(site), shared=True)
            else:
                made = Var(name, latent.state_count)
                made = made.array(*latent.draw.shape) if latent.is_array else made
            self._variables[name] = made
        return self._variables[name]

    def _support(self, site: Site) -> Any:
        support = site.fields["support"]
        is_fixed = self._tape.is_constant(site.templates["support"])
        is_unchecked = site.kind != "latent" and site.name in self._unchecked
        if is_fixed and not is_unchecked and not constraints.is_dependent(support):
            return support
        return constraints.real

    def _picks(
        self, claim: Claim, computation: Computation, latents: Sequence[Latent], at: int
    ) -> Ints | None:
        latent, picks = latents[at], None
        if not latent.is_array or claim.site.kind == "deterministic":
            return None
        if claim.form in ("logits", "potential"):
            trials = [[trial.latents[each.name] for each in latents] for trial in self._trials]
            picks = picks_of(computation, trials, at, _members(claim))
        count = latent.draw.numel()
        if picks is None and latent.hidden and latent.state_count**count > _MOST_JOINT_STATES:
            raise claim.site.refusal(
                f"it mixes the {count} entries of {latent.name!r}, whose joint states are too many "
                f"to sum out. Let each entry of its batch read only its own entry of "
                f"{latent.name!r}, or draw that in a guide"
            )
        return picks

    def _check_entropies(self, claim: Claim, latents: Sequence[Latent]) -> None:
        """A scale weighs H(z | sources), which is z's share of H(all) only if the posterior factors
        as the prior does: no site may join summed-out sites that their priors leave apart."""
        summed = {latent.name for latent in latents if latent.hidden and latent.states is not None}
        own = self._run.latents.get(claim.target)
        if claim.form == "logits" and own and own.hidden:
            fits = self._fits(summed)
            self._families.append(summed | {own.name})
            if claim.beta > 1:
                self._scaled.add(own.name)
        else:
            fits = claim.site.kind == "deterministic" or self._fits(summed)
        if not fits:
            raise claim.site.refusal(
                f"it joins {' and '.join(map(repr, sorted(summed)))}, which are summed out under a "
                "scale. Make them one site, or leave out the subsample and `poutine.scale`"
            )

    def _fits(self, summed: set[str]) -> bool:
        return self._scaled.isdisjoint(summed) or any(summed <= f for f in self._families[::-1])


def _members(claim: Claim) -> tuple[int, ...]:
    """The shape of a potential, or of logits but for their states."""
    shape = tuple(claim.of(claim.site).shape)
    return shape[:-1] if claim.form == "logits" else shape


def _arc(sources: Sequence[Any], use: Use, target: Any) -> PDG:
    return (tuple(sources) >> use if sources else use) >> target


def _flat(variable: Var | VarArray) -> Any:
    if isinstance(variable, Var):
        return variable
    return VarArray(variable.name, variable.members, variable.picks.ravel())


def _like(run: Run) -> Tensor:
    """An empty tensor on the sites' device, of the most precise type among their values."""
    values = [site.fields["value"] for site in run.sites.values() if "value" in site.fields]
    assert run.recorder is not None
    tensors = [t for t in (*values, *run.recorder.tape.tensors.values()) if t.is_floating_point()]
    if not tensors:
        return torch.empty(0)
    return tensors[0].new_empty(0, dtype=reduce(torch.promote_types, (t.dtype for t in tensors)))
