"""Running a guide and its model once, to list their sites."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from pyro.distributions import Delta
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import Distribution, biject_to, constraints

from pdgl.dsl.random_states import other_states
from pdgl.ir import Error
from pdgl.ir.errors import listed
from pdgl.pyro.distributions import bare, example, states_of
from pdgl.pyro.recorder import RANDOM, Recorder
from pdgl.pyro.tape import Ref

Kind = Literal["subsample", "latent", "observed", "deterministic"]


@dataclass(frozen=True)
class Program:
    """A model and its guide, with their arguments bound. A `tame` run gives the real sites that no
    guide draws moderate values, where a vague prior's own would overflow."""

    model: Callable[[], Any]
    guide: Callable[[], Any] | None
    tame: bool = True


@dataclass(eq=False)
class Latent:
    """A value that the engine supplies. A finite one has the `states` of each entry, and its
    `draw` is their positions. A `hidden` one is drawn by no guide."""

    name: str
    draw: Tensor
    dtype: torch.dtype
    states: Tensor | None
    hidden: bool
    ref: Ref | None = None

    @property
    def is_array(self) -> bool:
        return self.states is not None and self.draw.numel() > 1

    @property
    def state_count(self) -> int:
        """0 if it is real."""
        return 0 if self.states is None else len(self.states)

    def value(self) -> Tensor:
        return (self.draw if self.states is None else self.states[self.draw]).clone()


@dataclass(eq=False)
class Site:
    """One `pyro.sample`. `fields` holds its distribution, value, scale and so on by name, and in a
    recorded run `templates` holds the same."""

    name: str
    in_guide: bool
    kind: Kind
    plates: tuple[Any, ...]
    fields: dict[str, Any]
    templates: dict[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """The name of its arc."""
        return f"guide.{self.name}" if self.in_guide and self.kind != "subsample" else self.name

    def refusal(self, reason: str) -> Error:
        return refusal(self.name, self.in_guide, reason)


def refusal(name: str, in_guide: bool, reason: str) -> Error:
    owner = "guide" if in_guide else "model"
    return Error(f"from_pyro cannot represent the {owner}'s site {name!r}: {reason}.")


class Run(Messenger):  # type: ignore[misc]
    """One run, at fresh latent values, each of which is a leaf for autograd."""

    def __init__(self, program: Program, recorder: Recorder | None = None) -> None:
        super().__init__()
        self.sites: dict[tuple[bool, str], Site] = {}
        self.latents: dict[str, Latent] = {}
        self.recorder, self._tame = recorder, program.tame
        self._by_ref: dict[Ref, Latent] = {}
        self._subsamples: dict[str, Any] = {}
        self._generators = other_states()
        for self._in_guide, function in (True, program.guide), (False, program.model):
            if function is not None:
                self._call(function)

    def sources(self, refs: Sequence[Ref]) -> list[Latent]:
        """In the order of their draws, which is that of their references."""
        return [self._by_ref[ref] for ref in sorted(set(refs)) if ref in self._by_ref]

    def _call(self, function: Callable[[], Any]) -> None:
        try:
            with self, self.recorder or nullcontext():
                function()
        except Error:
            raise
        except Exception as error:
            self._check_escapes(None)
            after = f" after the site {list(self.sites)[-1][1]!r}" if self.sites else ""
            owner = "guide" if self._in_guide else "model"
            raise Error(f"The {owner} failed{after}: {type(error).__name__}: {error}") from error
        self._check_escapes(None)

    def _pyro_post_param(self, msg: dict[str, Any]) -> None:
        if self.recorder:  # A starting value may be random.
            self._generators = other_states()

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        if isinstance(msg["fn"], Distribution):
            self._line_up(msg)
        with self.recorder.paused() if self.recorder else nullcontext():
            if site_is_subsample(msg):
                self._subsample(msg)
            else:
                self._check_escapes(msg["name"])
                self._sample(msg)

    def _line_up(self, msg: dict[str, Any]) -> None:
        """Give a site's distribution and value one shape, unless that would be a slip."""
        whole, value = msg["fn"], msg["value"]
        own = shape = whole.batch_shape + whole.event_shape
        if vars(whole).get("_mask") is False:
            return
        if isinstance(value, Tensor) and value.shape != own:
            shape = torch.broadcast_shapes(value.shape, own)
            if shape.numel() not in (own.numel(), value.numel()):
                raise refusal(
                    msg["name"],
                    self._in_guide,
                    f"its value, of shape {tuple(value.shape)}, would broadcast against its "
                    f"distribution, of shape {tuple(own)}. Give them one shape",
                )
            msg["fn"] = whole.expand(shape[: len(shape) - len(whole.event_shape)])
            msg["lined_up"] = value.expand(shape)
        batch, plated = msg["fn"].batch_shape, {plate.dim for plate in msg["cond_indep_stack"]}
        loose = [axis for axis in range(-len(batch), 0) if batch[axis] > 1 and axis not in plated]
        if loose and plated - {None}:
            raise refusal(
                msg["name"],
                self._in_guide,
                f"axis {loose[0]} of its batch, of shape {tuple(batch)}, is in no plate. Add a "
                "plate or `to_event`, or see whether a column has broadcast against a vector",
            )

    def _subsample(self, msg: dict[str, Any]) -> None:
        name, size, count = msg["name"], msg["fn"].size, msg["fn"].subsample_size
        if name in self.latents:
            msg["value"] = self._supply(self.latents[name])
        elif name in self._subsamples:
            msg["value"] = self._subsamples[name]
        elif msg["value"] is None and count is not None and count < size:
            self.latents[name] = Latent(name, msg["fn"].sample(), torch.long, None, hidden=False)
            msg["value"] = self._supply(self.latents[name])
            self._add(Site(name, self._in_guide, "subsample", (), {"size": size, "count": count}))
        elif self._in_guide:
            self._subsamples[name] = msg["fn"].sample() if msg["value"] is None else msg["value"]
            msg["value"] = self._subsamples[name]

    def _sample(self, msg: dict[str, Any]) -> None:
        name, whole = msg["name"], msg["fn"]
        if not isinstance(whole, Distribution) or msg["args"] or msg["kwargs"]:
            raise refusal(name, self._in_guide, "it needs a distribution, with no more arguments")
        inner = bare(whole)
        kind: Kind = "latent" if msg["value"] is None else "observed"
        if kind == "observed" and isinstance(inner, Delta) and vars(whole).get("_mask") is False:
            kind = "deterministic"
        fields = {"whole": whole, "bare": inner, "scale": msg["scale"]}
        fields |= {"mask": msg["mask"], "unmasked": None, "support": constraints.real}
        if isinstance(inner, Delta):
            fields |= {"point": inner.v, "log_density": inner.log_density}
        with suppress(NotImplementedError):
            fields["support"] = whole.support
        fields["auxiliary"] = bool(msg["infer"].get("is_auxiliary"))
        site = Site(name, self._in_guide, kind, msg["cond_indep_stack"], fields)
        if kind == "latent":
            if name not in self.latents:
                self.latents[name] = self._latent(site, msg["infer"])
            msg["value"] = self._supply(self.latents[name])
            if (found := msg["value"].shape) != (shape := whole.batch_shape + whole.event_shape):
                raise site.refusal(f"it has the shape {tuple(shape)}, its guide {tuple(found)}")
            fields["states"] = self.latents[name].states
        elif name in self.latents:
            raise site.refusal("the model observes it, and the guide draws it too")
        elif not isinstance(msg["value"], Tensor):
            raise site.refusal(f"its value is a {type(msg['value']).__name__}, not a tensor")
        fields["value"] = msg.get("lined_up", msg["value"])
        self._add(site)

    def _latent(self, site: Site, infer: dict[str, Any]) -> Latent:
        inner, hidden = site.fields["bare"], not (site.in_guide or "point" in site.fields)
        finite = hidden or not inner.batch_shape or infer.get("enumerate")
        if finite and (states := states_of(inner)) is not None:
            draw = torch.randint(len(states), inner.batch_shape, device=states.device)
            return Latent(site.name, draw, states.dtype, states, hidden)
        try:
            transform = biject_to(site.fields["whole"].support) if hidden else None
        except NotImplementedError:
            raise site.refusal(
                "no guide draws it, and it can be neither summed out nor given a Gaussian guide. "
                "Draw it in a guide"
            ) from None
        draw = example(inner).detach().clone()
        if transform and self._tame:
            draw = transform(draw.new_empty(transform.inverse_shape(draw.shape)).uniform_(-1, 1))
        draw = draw.detach().requires_grad_(draw.is_floating_point() and inner.has_rsample)
        return Latent(site.name, draw, draw.dtype, None, hidden)

    def _supply(self, latent: Latent) -> Tensor:
        """The value for the program, which a tape computes from the engine's."""
        value = latent.value()
        if self.recorder:
            tape = self.recorder.tape
            latent.ref = latent.ref or tape.new()
            self._by_ref[latent.ref] = latent
            if latent.states is None or (latent.dtype is torch.long and latent.states.ndim == 1):
                ref = tape.call(Tensor.to, latent.ref, latent.dtype)
            else:
                ref = tape.call(Tensor.__getitem__, tape.hold(latent.states), latent.ref)
            self.recorder.track(value, ref)
        return value

    def _add(self, site: Site) -> None:
        if self.sites.setdefault((site.in_guide, site.name), site) is not site:
            raise site.refusal("two sites have that name")
        if self.recorder:
            if self._generators != other_states():
                raise site.refusal(RANDOM.format(" (Python's or NumPy's)"))
            site.templates = self.recorder.template(site.fields)
        for key in {"value", "mask"} & site.fields.keys():  # The program may yet change them.
            if isinstance(site.fields[key], Tensor):
                site.fields[key] = site.fields[key].clone()

    def _check_escapes(self, upcoming: str | None) -> None:
        if not (self.recorder and self.recorder.escapes):
            return
        refs, how = self.recorder.escapes[0]
        inputs = self.recorder.tape.slice(refs).latents
        names = listed(repr(latent.name) for latent in self.sources(inputs))
        fault = next((self.recorder.faults[r] for r in inputs if r in self.recorder.faults), None)
        reason = fault or (
            f"the program {how.format(names or 'a parameter')}, so its sites and their "
            "distributions may change in ways that cannot be followed. Use tensor operations, such "
            "as `torch.where` and indexing a tensor, and vectorised plates for subsamples"
        )
        last = next(reversed(self.sites), (False, "?"))
        raise refusal(upcoming or last[1], self._in_guide if upcoming else last[0], reason)
