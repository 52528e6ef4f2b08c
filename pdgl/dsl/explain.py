"""`explain`: the loss that a model implies."""

from pdgl.dsl.arguments import kind_of
from pdgl.dsl.foci import Focus
from pdgl.dsl.pdg import PDG, as_model
from pdgl.dsl.views import controlled, selected
from pdgl.engines import Sampling
from pdgl.ir import Error
from pdgl.show.explain import Explanation


def explain(model: PDG, focus: Focus | None = None, *, gamma: float | None = None) -> Explanation:
    """The loss that the model implies, as `focus` sees it, and the steps that lead to that loss.

    Nothing is solved. `gamma`, if given, takes the place of the focus's and the model's.

    >>> from pdgl import Table, Var
    >>> print(explain(Table(name="poll") >> Var("X", 2) << Table(name="census")).text)
    At gamma 0 (finite engine), the inconsistency is exactly the least over μ of
        KL(μ(X) ‖ poll(X))
      + KL(μ(X) ‖ census(X))
    """
    model, focus = as_model(model), Focus() if focus is None else focus
    if not isinstance(focus, Focus):
        raise Error(f"explain takes one Focus, not {kind_of(focus)}. To state γ, use gamma=.")
    selection = selected(model, focus, gamma)
    lowered = selection.lower()
    control = controlled(selection.layout, focus, lowered)
    moving = frozenset(i for i, arc in enumerate(lowered.arcs) if arc.name in control)
    derivation = selection.plan(lowered).derivation(lowered, Sampling(controlled=moving or None))
    return Explanation.of(lowered, derivation, control)
