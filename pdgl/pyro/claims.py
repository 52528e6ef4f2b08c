"""What each site adds to the negative ELBO, as arcs at γ = 1.

| Site, with scale c | Arc | Its part of F |
| --- | --- | --- |
| of the model | β = α = c | c·E[−log p] |
| of the guide | hard, α = 1 − c | −c·H(z ∣ sources), with H(all) |
| finite, and summed out | β = c, α = 1 | c·E[−log p] − c·H(z ∣ sources), with H(all) |
| a subsample | hard, α = 1 | 0 |

Where a mask or a tensor weighs the entries, a potential holds the weighted log-probability.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from pdgl.pyro.distributions import has_mask, log_weight, logits
from pdgl.pyro.sites import Latent, Run, Site
from pdgl.pyro.tape import Slice, Tape

Form = Literal["distribution", "logits", "value", "potential"]


@dataclass(eq=False)
class Claim:
    """An arc whose cpd is `formula` of some of the site's `fields`, or else the one field itself.

    But for a potential, its target is the variable that is named `target`.
    """

    name: str
    site: Site
    form: Form
    fields: tuple[str, ...]
    formula: Callable[..., Any] | None = None
    beta: float = 1.0
    alpha: float = 1.0

    @property
    def target(self) -> str:
        return self.site.name if self.site.kind == "latent" else self.site.label

    def of(self, site: Site) -> Any:
        """The cpd's result in the run that `site` belongs to."""
        values = [site.fields[field] for field in self.fields]
        return self.formula(*values) if self.formula else values[0]

    def on(self, tape: Tape) -> Slice:
        templates = [self.site.templates[field] for field in self.fields]
        return tape.slice(tape.call(self.formula, *templates) if self.formula else templates[0])


class Claims:
    """The claims of a recorded run, in the order of its sites. Subsamples make none."""

    def __init__(self, run: Run, tape: Tape) -> None:
        self._run, self._tape = run, tape

    def __iter__(self) -> Iterator[Claim]:
        for site in self._run.sites.values():
            if site.kind == "deterministic":
                yield Claim(site.label, site, "value", ("value",), beta=math.inf)
            elif site.kind == "observed":
                yield from self._observed(site)
            elif site.kind == "latent":
                yield from self._latent(site, self._run.latents[site.name])

    def _observed(self, site: Site) -> Iterator[Claim]:
        value, given = site.fields["value"], self._sources(site, "value")
        subsamples = {s.name for s in self._run.sites.values() if s.kind == "subsample"}
        is_data = all(latent.name in subsamples for latent in given) and not value.requires_grad
        # A factor's value is empty, and a hidden Markov distribution may leave its length open.
        shape = site.fields["whole"].batch_shape + site.fields["whole"].event_shape
        has_density = "point" not in site.fields and value.numel() and value.shape == shape
        if is_data and has_density and not site.in_guide:
            claim = self._scored(site)
            if claim.form == "distribution":
                yield Claim(f"data.{site.name}", site, "value", ("value",), beta=math.inf)
            yield claim
        else:
            yield self._potential(site.label, site)

    def _latent(self, site: Site, latent: Latent) -> Iterator[Claim]:
        is_first = site.in_guide or (True, site.name) not in self._run.sites
        if latent.hidden:
            yield self._hidden(site, latent)
        elif not is_first:
            yield self._potential(site.name, site) if "point" in site.fields else self._scored(site)
        elif "point" in site.fields:
            alpha = 0.0 if site.in_guide else 1.0
            yield Claim(site.label, site, "value", ("point",), beta=math.inf, alpha=alpha)
            is_fixed = self._tape.is_constant(site.templates["log_density"])
            if not is_fixed or site.fields["log_density"].any():
                yield self._potential(f"{site.label}.log_density", site, "point")
        elif self._is_weighted(site):
            yield self._conditional(site, math.inf, 1.0)
            yield self._potential(f"{site.label}.log_density", site)
        else:
            yield self._conditional(site, math.inf, 1 - float(site.fields["scale"]))

    def _hidden(self, site: Site, latent: Latent) -> Claim:
        """As in Pyro's enumeration, `poutine.mask` leaves such a site its prior."""
        if latent.states is None:
            if any(plate.size < plate.full_size for plate in site.plates):
                raise site.refusal(
                    "it is in a subsampled plate, and an automatic guide cannot tell which rows it "
                    "has. Pass a guide, such as `AutoNormal(model)`, or leave out the subsample"
                )
            if not self._tape.is_constant(site.templates["support"]):
                raise site.refusal(
                    "its support depends on a latent value or a parameter, so an automatic guide "
                    "would draw outside it. Rescale a site of fixed support, or pass a guide"
                )
            return self._scored(site, masked=False)
        scale = self._scale(site)
        if scale is None or scale < 1 or (scale > 1 and has_mask(site.fields["whole"])):
            raise site.refusal(
                "it is summed out, which takes one fixed scale of 1 or more, and with a scale no "
                "mask on its distribution. Leave out `poutine.scale`, or draw it in a guide"
            )
        if has_mask(site.fields["whole"]):
            return self._scored(site, masked=False)
        return self._conditional(site, scale, 1.0)

    def _scored(self, site: Site, masked: bool = True) -> Claim:
        """A family has one target for each member, so a real one takes a potential instead."""
        is_real = site.fields.get("states") is None
        is_family = any(latent.is_array for latent in self._sources(site, "bare"))
        if self._is_weighted(site, masked) or (is_real and is_family):
            return self._potential(site.label, site, masked=masked)
        return self._conditional(site, *[float(site.fields["scale"])] * 2)

    def _conditional(self, site: Site, beta: float, alpha: float) -> Claim:
        if site.fields.get("states") is None:
            return Claim(site.label, site, "distribution", ("bare",), None, beta, alpha)
        return Claim(site.label, site, "logits", ("bare", "states"), logits, beta, alpha)

    def _potential(self, name: str, site: Site, at: str = "value", masked: bool = True) -> Claim:
        scale = self._scale(site)
        fields = ("whole", at, "mask" if masked else "unmasked") + ("scale",) * (scale is None)
        formula, weight = _guide_weight if site.in_guide else log_weight, scale or 1.0
        return Claim(name, site, "potential", fields, formula, weight, weight)

    def _scale(self, site: Site) -> float | None:
        """The site's scale, if it is one fixed number."""
        scale = site.fields["scale"]
        is_one = self._tape.is_constant(site.templates["scale"]) and not torch.as_tensor(scale).ndim
        return float(scale) if is_one else None

    def _is_weighted(self, site: Site, masked: bool = True) -> bool:
        mask = site.fields["mask"] if masked else None
        has_weights = self._scale(site) is None or has_mask(site.fields["whole"])
        return has_weights or not (mask is None or mask is True)

    def _sources(self, site: Site, field: str) -> list[Latent]:
        return self._run.sources(self._tape.slice(site.templates[field]).latents)


def _guide_weight(*fields: Any) -> Tensor:
    return -log_weight(*fields)
