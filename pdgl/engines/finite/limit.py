"""The limit γ → 0⁺: among the optima at γ = 0, the μ that minimises Σ α·H(T|S) − H(all).

Newton's method resolves a γ so small that μ is the limit to about γ/β. Sweeps cannot, so on wide
problems the limit is a second problem. All optima share their conditionals q, and use only joint
states of least potential. With every term held to q, H(T|S) is E[−log q], and what is left is to
maximise entropy.
"""

import math

import numpy as np

from pdgl.engines.budget import allowance
from pdgl.engines.finite.lowering.pieces import Piece
from pdgl.engines.finite.solvers.certificate import Goal, Objective, Optimum
from pdgl.engines.finite.solvers.convex import minimise
from pdgl.engines.finite.solvers.effort import Effort
from pdgl.engines.finite.solvers.scaling import gibbs, sweep
from pdgl.engines.finite.tree.layout import Layout
from pdgl.engines.finite.tree.passes import (
    distribute,
    line_sums,
    regrets,
    spread,
    tally,
)
from pdgl.engines.finite.tree.support import restrict
from pdgl.engines.progress import report
from pdgl.ir import Model
from pdgl.ir.arrays import Floats

_SMALL = 1e-7
_TIE = 1e-5  # potentials this close, over the least β, count as equal
_SLOW = 5.0  # seconds of Newton's method, past which the two stages go first
_SWEEPS = 10_000
_STILL = 1e-7


def small_gamma(model: Model) -> float:
    """A γ that stands for 0⁺ beside the model's confidences."""
    betas = np.abs(np.concatenate([[math.inf], *(arc.beta for arc in model.arcs)], axis=None))
    least = float(betas[betas > 0].min())
    return _SMALL * (least if least < math.inf else 1.0)


def limit(piece: Piece, gamma: float, goal: Goal) -> Optimum:
    """The limit on a convex piece; `gamma` is `small_gamma`. Only its μ means anything."""
    layout, objective = piece.layout, piece.objective(gamma)
    effort = Effort(layout, objective)
    if effort.newton > _SLOW and (effort.coupling is None or effort.newton == math.inf):
        found = _in_two_stages(piece, gamma, goal)
        if found.settled or effort.newton == math.inf:
            return found
    return minimise(layout, objective, goal, effort)


def _in_two_stages(piece: Piece, gamma: float, goal: Goal) -> Optimum:
    layout, objective = piece.layout, piece.objective(0.0)
    first = minimise(layout, objective, goal)
    if first.upper == math.inf:
        return first
    tied = regrets(layout, spread(layout, first.potential)) <= _TIE * gamma / _SMALL
    usable = np.where(tied | (first.mass > _STILL), 0.0, math.inf)
    face, entries, cells = restrict(layout, regrets(layout, usable) == 0)
    held = objective.nonlinear[cells]
    mass = np.maximum(tally(face, first.mass[entries]), np.finfo(float).tiny)
    q = mass / line_sums(face, mass)
    log_q = np.where(held, np.log(q), np.nan_to_num(piece.known[cells]))
    found, conditional, settled = _maximise_entropy(face, piece.alpha[cells] * log_q, q * held)

    joint, surprise = np.zeros(len(entries)), np.full(len(entries), math.inf)
    joint[entries], surprise[entries] = distribute(face, conditional, face.mass), found
    return first._replace(mass=joint, surprise=surprise, settled=settled and first.settled)


def _maximise_entropy(layout: Layout, theta: Floats, share: Floats) -> tuple[Floats, Floats, bool]:
    """Scale μ ∝ exp(Σ θ) until it has the conditionals `share`. Gives its surprise, conditionals
    and whether it got there."""
    unused = np.zeros(len(theta))
    objective, moved, last, streak = Objective(unused, unused, share, 1.0), math.inf, theta, 0
    for done in range(_SWEEPS + 1):
        surprise, conditional = gibbs(layout, theta)
        if moved < _STILL**2 or done == _SWEEPS or allowance().seconds <= 0:
            break
        swept = theta.copy()
        moved = sweep(layout, objective, surprise, 1.0, swept, unused.copy(), unused.copy())
        # Nesterov's momentum, which starts again whenever the sweep pushes against it.
        cells = tally(layout, distribute(layout, conditional, layout.mass))
        streak = streak + 1 if (cells * (swept - theta)) @ (swept - last) > 0 else 0
        theta, last = swept + streak / (streak + 3) * (swept - last), swept
        report("Taking the limit", done)
    return surprise, conditional, moved < _STILL**2
