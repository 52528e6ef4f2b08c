"""Comparing an import with Pyro's own loss and gradients, under the same noise."""

from contextlib import suppress

import pyro
import torch
from pyro.distributions import Delta
from pyro.infer import Trace_ELBO
from pyro.poutine.util import prune_subsample_sites
from torch.distributions import kl_divergence

from pdgl import from_pyro, inconsistency
from pdgl.pyro import params


def no_guide(*args):
    pass


def closed_form_less_sample(q, p):
    """A term of mean 0 that turns a guide site's sampled term into its closed form, if any."""
    if isinstance(q["fn"], Delta) or q["is_observed"]:
        return 0.0
    if q["mask"] is not None or torch.is_tensor(q["scale"]):
        return 0.0
    with suppress(NotImplementedError):
        if p is not None:
            sampled = q["unscaled_log_prob"] - p["unscaled_log_prob"]
            return q["scale"] * (kl_divergence(q["fn"], p["fn"]) - sampled).sum()
    with suppress(NotImplementedError):
        return q["scale"] * (-q["fn"].entropy() - q["unscaled_log_prob"]).sum()
    return 0.0


class ClosedForms(Trace_ELBO):
    """Pyro's estimate, with the closed forms that the engine takes."""

    def _differentiable_loss_particle(self, model_trace, guide_trace):
        sites = prune_subsample_sites(guide_trace).nodes.values()
        change = sum(
            closed_form_less_sample(site, model_trace.nodes.get(site["name"]))
            for site in sites
            if site["type"] == "sample"
        )
        loss, surrogate = super()._differentiable_loss_particle(model_trace, guide_trace)
        return loss + float(torch.as_tensor(change).detach()), surrogate + change


def with_gradients(loss, named):
    """The loss and its gradients, in the order of their names, as one vector."""
    loss, tensors = torch.as_tensor(loss), [named[name] for name in sorted(named)]
    if loss.requires_grad:
        gradients = torch.autograd.grad(loss, tensors, materialize_grads=True)
    else:
        gradients = map(torch.zeros_like, tensors)
    return torch.cat([part.detach().flatten() for part in (loss, *gradients)])


def paired(model, guide, args, elbo, seeds):
    """The import, and by seed what it gives and what Pyro gives.

    Pyro runs first, so that its store holds the starting values.
    """
    elbo.loss(model, guide or no_guide, *args)
    m = from_pyro(model, *args, guide=guide)
    stored = {n.replace("$$$", "."): p for n, p in pyro.get_param_store().named_parameters()}
    own, found, expected = params(m, unconstrained=True), [], []
    assert own.keys() == stored.keys()
    for seed in range(seeds):
        torch.manual_seed(seed)
        loss = elbo.differentiable_loss(model, guide or no_guide, *args)
        expected.append(with_gradients(loss, stored))
        found.append(with_gradients(inconsistency(m, samples=1, seed=seed).value, own))
    return m, torch.stack(found), torch.stack(expected)


def assert_matches_pyro(model, guide=None, args=(), elbo=None, tolerance=1e-9):
    """`elbo` is an enumerating one, or else `Trace_ELBO`. Returns the import."""
    elbo = ClosedForms() if elbo is None or type(elbo) is Trace_ELBO else elbo
    m, found, expected = paired(model, guide, args, elbo, seeds=2)
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=100 * tolerance)
    return m
