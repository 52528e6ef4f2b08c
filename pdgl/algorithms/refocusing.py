"""Policies that choose where to look next, in any model.

Each cpd that may move has one local focus, which controls it and sees the arcs near it. A policy
chooses among those foci. It learns only from its own steps, so `trace.work` counts all its solving.
"""

import math
from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import numpy as np

from pdgl import PDG, Error, Focus, Guide, Step, cycle, focus, shuffle

_Array = np.ndarray[Any, Any]

_PATIENCE = 10
"""No focus that is due waits for more than about this many passes."""

_NOTHING = 1e-9
"""Added before a log is taken. Less blame or movement than this is the solver's error."""


def local_foci(
    model: PDG, control: Any = None, rate: float = math.inf, reach: int = 1
) -> list[Focus]:
    """For each cpd in `control`, or of an arc named there, a focus that moves it with χ = `rate`.

    It sees the arcs within `reach` steps of the cpd's own, through shared variables, and the hard
    arcs that settle any variable in view, such as data. Hard arcs that a hard cpd feeds count as
    its own, and a `Guide()` that does not move is left out, as it would hold μ still. By default
    every soft arc that can move does, but for factors under full control, which have no minimum.
    """
    if not isinstance(model, PDG):
        raise Error(f"local_foci takes a model, not a {type(model).__name__}.")
    if not (isinstance(reach, int) and reach >= 1):
        raise Error(f"reach must be a whole number, 1 or more, not {reach!r}.")
    arcs, scopes = model.arcs, {}
    touching, settling, uses = defaultdict(set), defaultdict(set), defaultdict(list)
    reading = defaultdict(set)
    for name, arc in arcs.items():
        scopes[name] = {*arc.sources.flat, *arc.targets.flat}
        uses[arc.cpd].append(name)
        for variable in scopes[name]:
            touching[variable].add(name)
        for variable in arc.targets.flat if arc.is_hard else ():
            settling[variable].add(name)
        for variable in arc.sources.flat if arc.is_hard else ():
            reading[variable].add(name)

    def beyond(names: set[str], arcs_at: dict[Any, set[str]]) -> set[str]:
        variables = {variable for name in names for variable in scopes[name]}
        return {other for variable in variables for other in arcs_at[variable]} - names

    def view(names: set[str]) -> list[str]:
        fed = {name for name in names if arcs[name].is_hard}
        while (
            fed := {n for name in fed for v in arcs[name].targets.flat for n in reading[v]} - names
        ):
            names |= fed
        for _ in range(reach):
            names |= beyond(names, touching)
        while more := beyond(names, settling):
            names |= more
        return sorted(
            n for n in names if arcs[n].cpd in moving or not isinstance(arcs[n].cpd, Guide)
        )

    if control is None:
        soft = [name for name, arc in arcs.items() if arc.can_move and not arc.is_hard]
        control = [name for name in soft if rate != math.inf or not model[name].is_factor]
    keys = control if isinstance(control, Iterable) and not isinstance(control, str) else [control]
    moving = dict.fromkeys(key if key in uses else model[key] for key in keys)
    if not moving:
        raise Error("There is no arc to move. Name some in `control`, or give factors a `rate`.")
    return [
        Focus(view(set(uses[p])), dict.fromkeys(uses[p], rate), name=uses[p][0]) for p in moving
    ]


def at_random(foci: Sequence[Focus]) -> Iterable[Focus]:
    """Every focus once in each pass, in a new order."""
    return shuffle(*foci)


def greedy(foci: Sequence[Focus]) -> Iterable[Focus]:
    """The focus whose arcs had the most blame when they were last seen. The unseen go first."""
    return cycle(_one_pass(_Greedy(foci)))


def learned(foci: Sequence[Focus]) -> Iterable[Focus]:
    """The focus that is predicted to find the most blame for its work.

    It is a linear bandit that learns during the run: ridge regression predicts log(blame / work)
    from features x, and x·w + √(xᵀA⁻¹x), with A = I + Σ x·xᵀ, is an optimistic score.
    """
    return cycle(_one_pass(_Learned(foci)))


class _Greedy:
    """What past steps have shown of each focus. An infinite number stands for one not yet known."""

    def __init__(self, foci: Sequence[Focus]) -> None:
        self.foci, self.owner = foci, _owners(foci)
        self.watchers: list[list[int]] = [[] for _ in foci]
        """The foci that see what each one moves."""
        for i, each in enumerate(foci):
            for seen in {self.owner[name] for name in each.attend or () if name in self.owner}:
                self.watchers[seen].append(i)
        self.blame = np.full(len(foci), math.inf)
        self.due = np.ones(len(foci), dtype=bool)
        """Whether anything in its view has moved since it last settled."""
        self.waited = np.zeros(len(foci), dtype=int)

    def scores(self) -> _Array:
        return self.blame

    def choose(self) -> int:
        self.waited += self.due
        if self.waited.max() > _PATIENCE * len(self.foci):
            return int(self.waited.argmax())
        return int(np.where(self.due, self.scores(), -math.inf).argmax())

    def observe(self, chosen: int, step: Step) -> None:
        owned = {name: blame for name, blame in step.blame.items() if name in self.owner}
        seen = [self.owner[name] for name in owned]
        self.blame[seen] = 0
        np.add.at(self.blame, seen, list(owned.values()))
        self.blame[chosen], self.waited[chosen], self.due[chosen] = 0, 0, False
        self.due[self.watchers[chosen]] |= not step.settled


class _Learned(_Greedy):
    def __init__(self, foci: Sequence[Focus]) -> None:
        super().__init__(foci)
        self.found = np.full(len(foci), math.inf)
        """The blame that its own last step found."""
        self.stirred = np.zeros(len(foci))
        """How far the other arcs in its view have moved since then."""
        self.size = np.array([len(each.attend or ()) for each in foci])
        width = self.features().shape[1]
        self.gram, self.moments = np.eye(width), np.zeros(width)

    def features(self) -> _Array:
        """A constant, whether the focus is unseen or untried, and the logs of what is known."""
        known = np.stack([self.blame, self.found, self.stirred, self.size], axis=1)
        logs = np.log(np.where(np.isinf(known), 1, known.clip(0)) + _NOTHING)
        return np.column_stack([np.ones(len(known)), np.isinf(known[:, :2]), logs])

    def scores(self) -> _Array:
        x, inverse = self.features(), np.linalg.inv(self.gram)
        return x @ (inverse @ self.moments) + np.sqrt(((x @ inverse) * x).sum(axis=1))

    def observe(self, chosen: int, step: Step) -> None:
        x = self.features()[chosen]
        found = max(0.0, sum(step.blame[name] for name in self.foci[chosen].control))
        self.gram += np.outer(x, x)
        self.moments += x * math.log((found + _NOTHING) / step.work)
        self.stirred[self.watchers[chosen]] += step.moved
        self.found[chosen], self.stirred[chosen] = found, 0
        super().observe(chosen, step)


@focus
def _one_pass(policy: _Greedy) -> Generator[Focus, Step | None, None]:
    """As many steps as there are foci, or fewer if they all settle."""
    policy.due |= not policy.due.any()
    for _ in policy.foci:
        chosen = policy.choose()
        if (step := (yield policy.foci[chosen])) is not None:
            policy.observe(chosen, step)
        if not policy.due.any():
            return


def _owners(foci: Sequence[Focus]) -> dict[str, int]:
    """The focus that controls each arc."""
    if isinstance(foci, Sequence) and all(isinstance(f, Focus) and f.attend for f in foci):
        names = [name for each in foci for name in each.control]
        owners = {name: i for i, each in enumerate(foci) for name in each.control}
        if names and len(owners) == len(names) and all(isinstance(name, str) for name in names):
            return owners
    raise Error(
        "A policy takes a list of foci that name their arcs and control different ones, "
        "as local_foci(model) gives."
    )
