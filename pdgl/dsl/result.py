"""The answer of `inconsistency`, in the user's own names."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pdgl.dsl import frames
from pdgl.dsl.arguments import is_count
from pdgl.dsl.cpds import Cpd, Use
from pdgl.dsl.masks import arcs_named, index_of
from pdgl.dsl.selection import Selection
from pdgl.dsl.states import Spellings
from pdgl.dsl.tabular import Tabular
from pdgl.dsl.variables import Var, VarArray, by_member
from pdgl.engines import (
    TOLERANCE,
    Belief,
    Solution,
    diagnosis,
    is_approximate,
    location_and_spread,
    significance,
)
from pdgl.ir import Error, Variable
from pdgl.ir.arrays import Ints
from pdgl.ir.checks import check_table_size
from pdgl.ir.errors import listed
from pdgl.ir.states import same_states, state_order

Evidence = Mapping[Any, Any]
"""A state for each variable, by object or by name. An array takes one for each member."""

Asked = Var | VarArray | str | Sequence[Var | str]
"""Variables, by object or by name."""

_BLAME_SHOWN = 5


@runtime_checkable
class _Normals(Protocol):
    """A belief that answers for many real variables of one shape at once."""

    def each(self, variables: Ints, given: Mapping[int, int]) -> list[Any]: ...

    def moments(self, variables: Ints, given: Mapping[int, int]) -> tuple[Tensor, Tensor]: ...


def _as_tensor(marginal: Any) -> Any:
    """A copy of an array, or a distribution as it is."""
    return torch.from_numpy(marginal.copy()) if isinstance(marginal, np.ndarray) else marginal


def _each(asked: Any) -> list[Any]:
    return list(asked) if isinstance(asked, VarArray | tuple | list) else [asked]


def _as_asked(asked: Sequence[object], known: Sequence[Variable]) -> list[Variable]:
    """A `Var` lists the states in its own order, and a name in the model's."""
    return [v.ir if isinstance(v, Var) else own for v, own in zip(asked, known, strict=True)]


class Result:
    """A model's inconsistency, who is to blame for it, and the best compromise μ.

    `value` is a torch scalar at this `gamma`, between the proven `lower` and `upper`. `kind` is
    "certified", "bracket", "local" or "variational", the last with a `stderr`.

    It keeps the tables that the model had. All but the value and its bracket are worked out when
    first asked for. If it is `approximate`, the bracket is still proven, but μ is only the best
    found in the time and memory, and blame, marginals and gradients are those of that μ.
    """

    def __init__(
        self, value: Tensor, solution: Solution, selection: Selection, seed: int | None
    ) -> None:
        self.value, self.gamma, self.kind = value, selection.gamma, solution.kind
        self.lower, self.upper = float(solution.lower), float(solution.upper)
        self.stderr, self.approximate = solution.stderr, is_approximate(solution)
        called = () if solution.model.like is None else selection.arcs
        held = (
            p for arc in called if not isinstance(arc.cpd, Tabular) for p in arc.cpd.parameters()
        )
        self._versions = [(p, p._version) for p in held if not p.is_inference()]
        self._solution, self._layout, self._seed = solution, selection.layout, seed

    @property
    def solution(self) -> Solution:
        """The engine's own answer, in which arcs and variables go by position."""
        return self._solution

    @cached_property
    def blame(self) -> dict[str, float]:
        """β·KL(μ(T|S) ‖ p(T|S)) for each arc that is seen; 0 for a hard one."""
        return self._solution.blame()

    @property
    def location(self) -> dict[str, float]:
        """In a linear-Gaussian model, each Gaussian arc's blame for where it puts the mean."""
        return self._split_blame[0]

    @property
    def spread(self) -> dict[str, float]:
        """The rest of the blame of those arcs, which is for their variances and slopes."""
        return self._split_blame[1]

    @cached_property
    def chance(self) -> dict[str, float]:
        """Against `Data`, the blame that sampling noise alone would cause: freedom / 2n."""
        return significance.chance(self._solution)

    @cached_property
    def audit(self) -> significance.Audit:
        """Each table's test against the rows of data, the worst first, or why it has none."""
        return significance.audit(self._solution.model, self._seed or 0)

    @property
    def p_values(self) -> dict[str, float]:
        """For each table that data covers, the probability of so large a conflict by chance."""
        return {name: test.p for name, test in self.audit.tests.items()}

    @property
    def disagreements(self) -> dict[str, list[significance.Disagreement]]:
        """For each of those tables, the rows that disagree most: counts observed and expected."""
        return {name: test.rows for name, test in self.audit.tests.items()}

    @cached_property
    def suspects(self) -> list[str]:
        """A small set of arcs, none of them needless, without which the rest agree at γ = 0."""
        return diagnosis.suspects(self._solution)

    @cached_property
    def conflict(self) -> list[str]:
        """Where the value is proven infinite, a minimal set of arcs that cannot hold together."""
        return diagnosis.conflict(self._solution)

    @cached_property
    def rows(self) -> Tensor | None:
        """Under `Points`, each row's own inconsistency."""
        rows = self._solution.rows()
        return None if rows is None else torch.tensor(rows)

    def relief(self, arc: str | Cpd | Use) -> float:
        """How far the value falls without `arc`, which is a name or a cpd on one arc."""
        names = [found.name for found in arcs_named(self._layout, arc)]
        if len(names) > 1 or index_of(arc) is not None:
            raise Error(f"relief takes one whole arc. Name one of {listed(names)}.")
        if all(seen.name != names[0] for seen in self._solution.model.arcs):
            return 0.0
        self._check_unmoved()
        return diagnosis.relief(self._solution, names[0])

    def marginal(self, *variables: Asked, given: Evidence | None = None) -> Any:
        """μ(variables | given): a tensor with axes in the order asked, or a real's distribution.

        A lone array gives each member's own marginal, indexed [*its shape, state], or a list of
        distributions. A tuple of variables, as on an arc, is their joint.
        """
        if len(variables) == 1 and isinstance(variables[0], tuple | list):
            variables = tuple(variables[0])
        if len(variables) == 1 and isinstance(array := variables[0], VarArray) and len(array):
            belief, evidence = self._belief, self._evidence(given)
            positions, are_own = self._positions(array)
            if self._variable(int(positions[0])).space:
                if isinstance(belief, _Normals):
                    return belief.each(positions, evidence)
                return [belief.marginal([position], evidence) for position in positions.tolist()]
            members = list(map(belief.marginals(evidence).__getitem__, positions.tolist()))
            if not are_own:
                members = [self._in_order(p, [v]) for p, v in zip(members, array, strict=True)]
            return torch.from_numpy(np.array(members)).reshape(*array.shape, -1)
        asked = [self._position(variable) for variable in variables]
        if not asked or len(set(asked)) < len(asked):
            raise Error("marginal takes one or more variables, each named once.")
        found = self._belief.marginal(asked, self._evidence(given))
        return _as_tensor(self._in_order(found, variables))

    def marginals(self, given: Evidence | None = None) -> dict[str, Any]:
        """μ(X | given) for every variable X, by name. Row variables are left out."""
        found, known = self._belief.marginals(self._evidence(given)), self._solution.model.variables
        return {known[v].name: _as_tensor(probs) for v, probs in found.items()}

    def moments(self, array: VarArray, given: Evidence | None = None) -> tuple[Tensor, Tensor]:
        """In a linear-Gaussian model, the mean and the covariance of each member of an array.

        They are indexed [*the array's shape, *a member's], and the covariance by a member's again.
        """
        if not (isinstance(array, VarArray) and len(array) and array.members[0].space):
            raise Error(f"moments takes an array of real variables, not {array!r}.")
        if not isinstance(belief := self._belief, _Normals):
            raise Error("moments takes a linear-Gaussian model with hidden reals. Use marginal.")
        positions, shape = self._positions(array)[0], array.members[0].space.shape
        mean, covariance = belief.moments(positions, self._evidence(given))
        return mean.reshape(array.shape + shape), covariance.reshape(array.shape + shape + shape)

    def sample(self, count: int) -> dict[str, Tensor]:
        """`count` draws from μ: for each variable, its values or the positions of its states."""
        if not is_count(count, least=0):
            raise Error(f"sample takes a number of draws, not {count!r}.")
        check_table_size("A variable's draws", [count])
        draws = self._belief.sample(int(count), self._random)
        return {
            self._variable(v).name: found.clone()
            if isinstance(found, Tensor)
            else torch.from_numpy(np.array(found, dtype=np.int64))
            for v, found in draws.items()
        }

    def mode(self, given: Evidence | None = None) -> dict[str, str]:
        """The most probable joint state, by name."""
        found = self._belief.mode(self._evidence(given))
        return {self._variable(v).name: self._variable(v).states[s] for v, s in found.items()}

    def to_frame(self) -> pd.DataFrame:
        """The blame of each arc, the largest first, with any `location`, `spread` and `chance`.

        In all frames, `columns.name` is None if the numbers are exact, and otherwise says why not.
        """
        titles = "blame", "location", "spread", "chance"
        frame = frames.blame_frame({title: getattr(self, title) for title in titles})
        return frame.rename_axis(columns=self._caveat())

    def marginal_frame(
        self, *variables: Asked, by: Asked = (), given: Evidence | None = None
    ) -> pd.DataFrame:
        """`marginal`, as a column "probability" that is indexed by the variables' states.

        With `by`, it is conditional on each state of those variables, which lead the index. A lone
        array or real variable has the form of `marginals_frame`.

        >>> from pdgl import Table, Var, inconsistency
        >>> r = inconsistency(Table([0.9, 0.1]) >> Var("X", ["a", "b"]) << Table([0.5, 0.5]))
        >>> r.marginal_frame("X").round(2).to_dict()
        {'probability': {'a': 0.75, 'b': 0.25}}
        """
        conditions, asked = _each(by), [v for part in variables for v in _each(part)]
        known = [self._variable(self._position(v)) for v in conditions + asked]
        is_array = len(variables) == 1 and isinstance(variables[0], VarArray) and not conditions
        if is_array or (len(asked) == len(known) == 1 and known[0].space):
            found = self.marginal(variables[0], given=given)
            flat = found.flatten(0, -2) if isinstance(found, Tensor) else found
            each = zip(_as_asked(asked, known), flat if is_array else [found], strict=True)
            frame = frames.marginals_frame(dict(each), self._seed or 0)
        elif not asked or any(variable.space for variable in known):
            raise Error("marginal_frame takes finite variables, or one real variable or array.")
        else:
            probs = self.marginal(conditions + asked, given=given).numpy()
            frame = frames.joint_frame(_as_asked(conditions + asked, known), probs, len(conditions))
        return frame.rename_axis(columns=self._caveat(self._belief))

    def marginals_frame(self, given: Evidence | None = None) -> pd.DataFrame:
        """`marginals`, indexed by variable and state. A real variable has a row for each of its
        numbers, with the mean, the std and, if it is a scalar, quantiles."""
        found = self._belief.marginals(self._evidence(given))
        each = {self._variable(v): found[v] for v in sorted(found)}
        frame = frames.marginals_frame(each, self._seed or 0)
        return frame.rename_axis(columns=self._caveat(self._belief))

    def sample_frame(self, count: int) -> pd.DataFrame:
        """`sample`, with a row for each draw and states by name, ready for `Data` or `to_csv`."""
        draws = self.sample(count)
        frame = frames.sample_frame({self._variable(self._position(n)): draws[n] for n in draws})
        return frame.rename_axis(columns=self._caveat(self._belief))

    def _caveat(self, belief: Belief | None = None) -> str | None:
        """Why the blame, or what `belief` has said, is not that of the optimum."""
        if self.kind == "variational":
            return "estimated"
        if self.approximate or self.kind == "bracket" or (belief and is_approximate(belief)):
            return "approximate"
        if self.kind == "local" or (belief and belief.local):
            return "local optimum"
        is_drawn = belief and self._solution.model.has_reals and not isinstance(belief, _Normals)
        return "may be estimated" if is_drawn else None

    def __repr__(self) -> str:
        sure = f"in [{self.lower:.8g}, {self.upper:.8g}]"
        if self.kind == "variational":
            sure = f"an upper bound with stderr {self.stderr:.2g}"
        text = f"Result({self._solution.value:.6g} nats, {self.kind}, {sure}, gamma={self.gamma:g}"
        text += ", approximate" * self.approximate
        worst = sorted(self.blame.items(), key=lambda item: -item[1])[:_BLAME_SHOWN]
        shown = [f"{name} {blame:.3g}" for name, blame in worst if blame > TOLERANCE]
        return text + (f"; most blame: {', '.join(shown)})" if shown else ")")

    def _repr_html_(self) -> str:
        from pdgl.show.notebook import result_html

        asked: Any = map(vars(self).get, ("audit", "suspects", "conflict", "_split_blame"))
        return result_html(self._solution, *asked)

    @cached_property
    def _split_blame(self) -> tuple[dict[str, float], dict[str, float]]:
        self._check_unmoved()
        return location_and_spread(self._solution)

    @property
    def _belief(self) -> Belief:
        self._check_unmoved()
        return self._solution.belief()

    def _check_unmoved(self) -> None:
        if any(parameter._version != version for parameter, version in self._versions):
            raise Error(
                "This query calls the model's functions, whose parameters have changed since the "
                "result was made. Ask before they move, or call inconsistency again."
            )

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    def _variable(self, position: int) -> Variable:
        return self._solution.model.variables[position]

    def _position(self, variable: Any) -> int:
        name, layout = variable.name if isinstance(variable, Var) else variable, self._layout
        if not isinstance(name, str):
            hint = " Evidence goes in given=." if isinstance(variable, Mapping) else ""
            raise Error(f"Expected a variable or its name, not {variable!r}.{hint}")
        try:
            position = self._solution.model.position(name)
        except Error:
            if name in layout.positions:
                raise Error(f"No arc that was attended to touches {name}.") from None
            raise
        states = layout.variables[layout.positions[name]].states
        if isinstance(variable, Var) and not same_states(variable.states, states):
            raise Error(f"The model's {name} has the states {listed(states)}, unlike {variable!r}.")
        return position

    def _positions(self, array: VarArray) -> tuple[Ints, bool]:
        """Of its members, and whether those are the model's own, which need no checks."""
        known, first = (
            self._solution.model.variables,
            self._layout.positions.get(array.members[0].name),
        )
        if first is not None and known[first : first + len(array.members)] == array.members:
            return first + array.picks.ravel(), True
        return np.array([self._position(v) for v in array]), False

    def _order(self, variable: object) -> Ints | None:
        """The model's position for each state, where a `Var` lists them in its own order."""
        if not isinstance(variable, Var):
            return None
        known = self._layout.variables[self._layout.positions[variable.name]]
        return state_order(variable.states, known.states)

    def _in_order(self, probs: Any, variables: Sequence[object]) -> Any:
        if not isinstance(probs, np.ndarray):
            return probs
        for axis, variable in enumerate(variables):
            if (order := self._order(variable)) is not None:
                probs = probs.take(order, axis)
        return probs

    def _evidence(self, given: Evidence | None) -> dict[int, int]:
        if given is not None and not isinstance(given, Mapping):
            raise Error(f"given maps variables to states, as in {{X: 'yes'}}; it is {given!r}.")
        evidence: dict[int, int] = {}
        for variable, value in by_member(given or {}):
            position, order = self._position(variable), self._order(variable)
            if self._variable(position).space:
                raise Error(
                    f"given takes finite variables. To observe {self._variable(position).name}, "
                    "add a Point to the model."
                )
            if order is None:
                state = Spellings(self._variable(position)).position(value)
            else:
                state = int(order[Spellings(variable.ir).position(value)])
            if evidence.setdefault(position, state) != state:
                raise Error(f"given has two states for {self._variable(position).name}.")
        return evidence
