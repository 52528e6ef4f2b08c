"""What `pdgl query` prints."""

from collections.abc import Iterator, Mapping, Sequence

from pdgl.show.console import bold, table
from pdgl.show.numbers import probability

BAR_WIDTH = 20


def query_report(
    marginals: Mapping[str, Mapping[str, float]], given: Sequence[str]
) -> Iterator[str]:
    if given:
        yield bold(f"Given {', '.join(given)}")
    rows = (
        ("" if i else name, state, probability(p), "█" * round(p * BAR_WIDTH))
        for name, marginal in marginals.items()
        for i, (state, p) in enumerate(marginal.items())
    )
    yield table(["Variable", "State", "Probability", ""], rows, numeric=["Probability"])
