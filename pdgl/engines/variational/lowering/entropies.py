"""Cancel the entropies of the soft arcs symbolically, and bound what is left from above.

Each −s·H(T|S) is −s·H(T, S) + s·H(S), and like sets cancel. The chain rule then takes the last
variable v off each set, in the guide's order, which leaves terms c·H(v | W):

- If W decides v's parents P, it is the guide's own entropy H(v | P).
- If v and W are enumerated or observed, it is counted.
- If c > 0, it is at most E[−log r(v | W)] for a fitted r.
- If c < 0, then H(v | W) ≥ H(v | P) + H(P | W) − E[−log r(P | v, W)] for a fitted reverse model r,
  and H(P | W) joins the sets. More simply, H(v | W) ≥ H(v | P).
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pdgl.engines.objective import rounded_sum
from pdgl.engines.variational.lowering.graph import Graph
from pdgl.engines.variational.lowering.members import Member, Refusal, every, some
from pdgl.engines.variational.lowering.paths import Paths, Variables
from pdgl.engines.variational.lowering.shapes import Shape
from pdgl.ir.arrays import Floats

_MOST_REVERSE_MODELS, _MOST_REVERSED_NUMBERS = 16, 32

Form = dict[int, float]
"""How many times a term enters the H(T|S) of each soft member, by its place in `members`."""


How = Literal["own", "counted", "fitted", "regressed"]


class Entropy(NamedTuple):
    """H(targets | given). An `own` one has one target, given its parents. A `fitted` one stands
    for E[−log r(targets | given)]. A `regressed` one has cancelled, and only blame needs it."""

    how: How
    targets: tuple[int, ...]
    given: tuple[int, ...] = ()


@dataclass(frozen=True)
class Taken:
    """A bound: weight·H(targets | given) ≤ weight·Σ sign·term."""

    weight: float | Floats
    targets: tuple[int, ...]
    given: tuple[int, ...]
    terms: tuple[tuple[int, Entropy], ...]
    reason: str


class Ledger:
    """`forms` gives the H(T|S) of `members` in terms that can be evaluated.

    A term that has cancelled needs no bound, only an estimate to share out blame.
    """

    def __init__(
        self, graph: Graph, members: list[Member], controlled: Collection[int] | None
    ) -> None:
        self.graph, self.survey, self.members = graph, graph.survey, members
        self.forms: dict[Entropy, Form] = defaultdict(dict)
        self.shapes: dict[Entropy, list[Shape]] = {}
        self.bounds: list[Taken] = []
        self.cancelled: list[Entropy] = []
        self._paths, survey = Paths(graph, controlled), graph.survey
        self._known = survey.constant | graph.observed if survey.plate else survey.constant
        self._sets: dict[int | None, dict[Variables, Form]] = defaultdict(lambda: defaultdict(dict))

        ends = [self._enter(number, member) for number, member in enumerate(members)]
        self.cancelled += [
            Entropy("counted", tuple(sorted(found)))
            for sets in self._sets.values()
            for found, form in sets.items()
            if self._cancels(form)
        ]
        for number, (targets, sources) in enumerate(ends):
            self._take_backward(number, targets, sources)
        for v in reversed(graph.parents):
            self._eliminate(v)
        for found, form in self._sets[None].items():
            _add(self.forms[Entropy("counted", tuple(sorted(found)))], form)

    def weight(self, form: Form) -> float | Floats:
        """The term's weight in the value."""
        return rounded_sum([-times * self.members[i].curvature for i, times in form.items()])

    def _cancels(self, form: Form) -> bool:
        entered = any(some(self.members[number].curvature) for number in form)
        return entered and not some(self.weight(form))

    def _enter(self, number: int, member: Member) -> tuple[Variables, Variables]:
        survey, observed = self.survey, self.graph.observed
        known = self._known
        # An observed real is a point mass, of entropy 0.
        points = {v for v in member.targets if v in survey.observed and survey.is_real(v)}
        targets = frozenset(member.targets).difference(points) - known
        sources = frozenset((*member.sources, *points)) - known
        if not isinstance(member.weight, float) and not survey.plate and self.graph.row is not None:
            sources |= {self.graph.row}
        if targets and targets | sources <= observed:
            self.forms[_entropy("counted", targets, sources)][number] = 1
            return frozenset(), sources
        if targets:
            self._add_conditional(targets, sources, {number: 1})
        return targets, sources

    def _add_conditional(self, targets: Variables, given: Variables, form: Form) -> None:
        self._add_set(targets | given, form, 1)
        self._add_set(given, form, -1)

    def _add_set(self, variables: Variables, form: Form, sign: int) -> None:
        if variables:
            _add(self._sets[self._paths.last(variables)][variables], form, sign)

    def _take_backward(self, number: int, targets: Variables, sources: Variables) -> None:
        """Bound an arc that runs against the guide as a whole, as far as it has not cancelled."""
        if not (targets and some(s := self.members[number].curvature)):
            return
        last = self._paths.last(targets | sources)
        if last is None or last in targets or self._paths.is_exactly_counted(targets | sources):
            return
        joint, given = (
            self.weight(self._sets[last][found]) for found in (targets | sources, sources)
        )
        live = np.flatnonzero(np.atleast_1d(s))
        left = np.atleast_1d(
            np.minimum(-joint * np.sign(s), given * np.sign(s)) / np.where(s, np.abs(s), 1)
        )
        if (share := min(1.0, float(left[live].min()))) <= 0:
            return
        form, finite = {number: share}, not any(map(self.survey.is_real, targets))
        if every(s <= 0):
            self._fit(targets, sources, form)
        elif not (every(s >= 0) and finite):
            return
        elif targets <= self.survey.observed.keys():
            self._note(form, targets, sources, (), "conditioning on the row")
        elif not self._paths.implicit(sources):
            return
        elif self._paths.can_move(sources):
            raise self._refusal(targets, sources, form, self._paths.implicit(sources)[0])
        else:
            self._note(form, targets, sources, (), "an entropy of finite variables is at least 0")
        self._add_conditional(targets, sources, {number: -share})

    def _eliminate(self, v: int) -> None:
        conditionals: dict[Variables, Form] = defaultdict(dict)
        for variables, form in self._sets.pop(v, {}).items():
            self._add_set(variables - {v}, form, 1)
            _add(conditionals[self._paths.relevant(v, variables - {v})], form)
        for given, form in conditionals.items():
            if not form:
                continue
            weight = self.weight(form)
            if not self._paths.missing(v, given):
                self._own(v, form)
            elif self._paths.is_exactly_counted(given | {v}):
                _add(self.forms[_entropy("counted", [v], given)], form)
            elif not some(weight):
                self._estimate(v, given, form)
            elif every(weight >= 0):
                if self._paths.implicit(frozenset([v])) and any(
                    v in self.members[i].sources for i in form
                ):
                    raise self._refusal(frozenset([v]), given, form, v)
                self._fit(frozenset([v]), given, form)
            elif every(weight <= 0):
                self._bound_below(v, given, form)
            else:
                raise Refusal(
                    f"{self._spelt([v], given)} has a positive weight in some rows and a negative "
                    "one in others, so no one bound serves. Use Points, or weights of one sign."
                )

    def _own(self, v: int, form: Form) -> tuple[tuple[int, Entropy], ...]:
        if v in self.graph.certain:
            return ()
        _add(self.forms[own(self.graph, v)], form)
        return ((1, own(self.graph, v)),)

    def _estimate(self, v: int, given: Variables, form: Form) -> None:
        graph = self.graph
        if self._paths.is_countable(given | {v}):
            _add(self.forms[_entropy("counted", [v], given)], form)
        elif self.survey.is_discrete(v) or v in graph.certain or (given | {v}) & graph.atoms:
            self._own(v, form)
        else:
            _add(self.forms[_entropy("regressed", [v], given)], form)

    def is_by_row(self, term: Entropy) -> bool:
        """Whether the term is conditioned on the row, and may differ from row to row."""
        scope = frozenset(term.targets + term.given)
        return self.graph.row in term.given or (
            self.survey.plate and self._paths.follows_row(scope)
        )

    def _fit(self, targets: Variables, given: Variables, form: Form) -> None:
        if atoms := [v for v in targets & self.graph.atoms if self.survey.is_real(v)]:
            raise Refusal(
                f"{self._spelt(targets, given)} enters with a positive weight, and no density "
                f"bounds it, since data gives {self.survey.names(atoms)} in some rows. Use gamma=1."
            )
        term = self._fitted(targets, given)
        _add(self.forms[term], form)
        self._note(form, targets, given, ((1, term),), "a cross-entropy is at least the entropy")

    def _fitted(self, targets: Variables, given: Variables) -> Entropy:
        term = _entropy("fitted", targets, given)
        self.shapes[term] = self.graph.shaper.auxiliary(term.targets, given, self.is_by_row(term))
        return term

    def _bound_below(self, v: int, given: Variables, form: Form) -> None:
        graph, target = self.graph, frozenset([v])
        if self._paths.implicit(target):
            raise self._refusal(target, given, form, v)
        if self._paths.is_countable(given | target):
            _add(self.forms[term := _entropy("counted", target, given)], form)
            self._note(
                form, target, given, ((1, term),), "an entropy counted from draws is low on average"
            )
            return
        more = given
        if graph.row is not None and not self.survey.plate and self._paths.follows_row(target):
            more |= {graph.row}
        missing, terms = self._paths.missing(v, more), self._own(v, form)
        if not (missing and terms and self._can_reverse(missing, more | target)):
            reason = "conditioning on more" if missing else "conditioning on the row"
            self._note(form, target, given, terms, reason)
            return
        reverse = self._fitted(missing, more | target)
        _add(self.forms[reverse], form, -1)
        self._add_conditional(missing, more, form)
        terms += (1, _entropy("counted", missing, more)), (-1, reverse)
        self._note(form, target, given, terms, "a reverse model bounds the information from below")

    def _can_reverse(self, targets: Variables, given: Variables) -> bool:
        drawn, survey = (targets | given) - self.graph.observed, self.survey
        if (
            len(self.shapes) >= _MOST_REVERSE_MODELS
            or sum(map(survey.size, drawn)) > _MOST_REVERSED_NUMBERS
        ):
            return False
        if self._paths.follows_row(drawn) and not self.graph.shaper.rows_have_identity:
            return False
        plain = not any(survey.is_real(v) and survey.is_discrete(v) for v in drawn)
        return plain and not self._paths.implicit(drawn) and drawn.isdisjoint(self.graph.atoms)

    def _note(
        self,
        form: Form,
        targets: Variables,
        given: Variables,
        terms: tuple[tuple[int, Entropy], ...],
        reason: str,
    ) -> None:
        self.bounds.append(
            Taken(self.weight(form), *_entropy("counted", targets, given)[1:], terms, reason)
        )

    def _spelt(self, targets: Iterable[int], given: Variables) -> str:
        names = self.survey.names
        return f"H({names(sorted(targets))}{f' | {names(sorted(given))}' if given else ''})"

    def _refusal(self, targets: Variables, given: Variables, form: Form, implicit: int) -> Refusal:
        arcs = ", ".join(dict.fromkeys(self.survey.name(self.members[number]) for number in form))
        name = self.survey.names([implicit])
        return Refusal(
            f"The entropy {self._spelt(targets, given)} of {arcs} does not cancel, and has no "
            f"bound that parameters can move: {name} is a function of other draws, so it has no "
            "density at hand. Add a critic arc over the same variables and disbelieve it, as a GAN "
            f"does, or draw {name} from a distribution."
        )


def own(graph: Graph, v: int) -> Entropy:
    return _entropy("own", [v], graph.parents[v])


def _entropy(how: How, targets: Iterable[int], given: Iterable[int]) -> Entropy:
    return Entropy(how, tuple(sorted(targets)), tuple(sorted(given)))


def _add(total: Form, form: Form, sign: int = 1) -> None:
    for number, times in form.items():
        total[number] = total.get(number, 0) + sign * times
        if not total[number]:
            del total[number]
