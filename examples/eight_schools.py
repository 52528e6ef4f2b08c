"""Coaching in eight schools (Rubin, 1981): each estimate is noisy, so the schools pool theirs."""

import torch
from torch.distributions import HalfCauchy, Normal, constraints

from pdgl import Focus, Point, Real, cpd, inconsistency, model, run

estimates = torch.tensor([28.0, 8, -3, 7, -1, 1, 18, 12])
errors = torch.tensor([15.0, 10, 16, 11, 9, 11, 10, 18])

Mean, Spread = Real("Mean"), Real("Spread", support=constraints.positive)
Offsets, Estimates = Real("Offsets", 8), Real("Estimates", 8)


@cpd
def noise(mean, spread, offsets):
    return Normal(mean[:, None] + spread[:, None] * offsets, errors)


@model
def schools():
    cpd(Normal(0.0, 5.0)) >> Mean
    cpd(HalfCauchy(5.0)) >> Spread
    cpd(Normal(0.0, 1.0)) >> Offsets
    (Mean, Spread, Offsets) >> noise >> Estimates << Point(estimates)


m = schools()
# A focus that controls nothing still steps the automatic guide, so this is SVI.
trace = run(m, Focus(gamma=1), steps=100, seed=0)
print(f"Negative ELBO over {len(trace)} steps: {sum(trace.values) / len(trace):.1f}")

effect = inconsistency(m, gamma=1, seed=0).marginal(Mean)
print(f"Mean effect: {effect.mean:.0f} ± {effect.stddev:.0f}")
