"""The names, states and numbers that text stands for, as people and spreadsheets spell them."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from decimal import Decimal
from functools import cache, cached_property

from pdgl.ir import Numbered, Variable

DASHES = "\u2010\u2011\u2012\u2013\u2212"
INVISIBLE = "\u00ad\u200b\u200e\u200f\u2060\ufeff"
ANSWERS = {False: ("no", "off"), True: ("yes", "on")}
"""The words that a truth value can name, besides its own."""

MISSING = ("", "NA", "NaN", "?", "*")
"""Text that marks a missing cell, unless it is a state."""

GAPS = (*MISSING, "N/A", "#N/A", "<NA>", "NULL")
"""What marks a missing value, in any letter case."""

_PLAIN = str.maketrans(f"‘’“”„{DASHES}", '\'\'"""' + "-" * len(DASHES), INVISIBLE)
_GAPS = set(map(str.casefold, GAPS))
_JOINT = re.compile(r"(?<=[^\W_])[-_. ]++(?=[^\W_])")
_NUMERALS = {
    mark: re.compile(
        rf"([-+]?)(?=[{mark}]?\d)(\d*+|[1-9]\d{{0,2}}(?:[{grouping}'\s]\d{{3}})++)"
        rf"(?:[{mark}](\d*+))?([eE][-+]?\d{{1,9}})?"
    )
    for mark, grouping in (".,", ",.")
}


def folded(text: str) -> str:
    """`text` apart from letter case, spacing, typography and any quotation marks around it.

    >>> folded(" “Tre\u0300s\u00a0 AGÉ” ")
    'très agé'
    """
    plain = text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_PLAIN)
    words = " ".join(plain.split()).casefold()
    return words[1:-1] if len(words) > 1 and words[0] == words[-1] in "'\"" else words


def is_gap(text: str) -> bool:
    """Whether `text` marks a missing value."""
    return folded(text) in _GAPS


def numerals(text: str) -> dict[str, str]:
    """The number that `text` spells, in Python's syntax, for each decimal mark that it can have.

    >>> numerals("−1 234,5"), numerals("1,234"), numerals("7")
    ({',': '-1234.5'}, {'.': '1234.', ',': '1.234'}, {'.': '7.', ',': '7.'})
    """
    found, plain = {}, text.translate(_PLAIN).strip()
    for mark, pattern in _NUMERALS.items():
        if match := pattern.fullmatch(plain):
            sign, whole, fraction, exponent = match.groups("")
            found[mark] = f"{sign}{''.join(filter(str.isdecimal, whole))}.{fraction}{exponent}"
    return found


class Names:
    """Finds the name that some text stands for: the text itself, or the only one like it."""

    def __init__(self, names: Iterable[str], key: Callable[[str], Hashable] = folded) -> None:
        self.places, self._key = {name: i for i, name in enumerate(names)}, key

    def find(self, text: str) -> str | None:
        for spelling in text, text.strip():
            if spelling in self.places:
                return spelling
        return self.by_key.get(self._key(text))

    @cached_property
    def by_key(self) -> dict[Hashable, str | None]:
        """None where several names have one key."""
        found: dict[Hashable, str | None] = {}
        for name in self.places:
            key = self._key(name)
            found[key] = None if key in found else name
        return found


class Titles:
    """Finds the names that the titles of columns stand for."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self._tiers = names, (Names(names), Names(names, _loosely))
        self._meaning = cache(self._closest)

    def columns(self, titles: Sequence[str]) -> dict[str, list[int]]:
        """The columns that name each name best, in the order of the titles."""
        found: dict[str, dict[int, list[int]]] = {}
        for column, meaning in enumerate(map(self._meaning, titles)):
            if meaning is not None:
                found.setdefault(meaning[0], {}).setdefault(meaning[1], []).append(column)
        best = ((name, by_tier[min(by_tier)]) for name, by_tier in found.items())
        return dict(sorted(best, key=lambda item: item[1]))

    def _closest(self, title: str) -> tuple[str, int] | None:
        for tier, names in enumerate(self._tiers):
            if (name := names.find(title)) is not None:
                return name, tier
        return None


def _loosely(title: str) -> str:
    """R writes `dog-out` as `dog.out`, people type `dog out`, and NumPy starts with `# `."""
    return _JOINT.sub(" ", folded(title).removeprefix("# "))


class Cells:
    """Finds the state that a cell of data stands for. `marks` are the possible decimal marks."""

    def __init__(self, variable: Variable, marks: str = ".") -> None:
        self._states, self._marks = variable.states, marks
        self._names = Names(() if isinstance(self._states, Numbered) else self._states)

    def find(self, cell: str) -> int | None:
        """The state's position, −1 if the cell is missing, or None if it is neither."""
        bare = cell.strip()
        if not bare or (bare in MISSING and bare not in self._names.places):
            return -1
        for way in self._by_letters, self._by_value, self._by_truth:
            if (position := way(cell)) is not None:
                return position
        return -1 if is_gap(cell) and folded(cell) not in self._names.by_key else None

    def doubt(self, cell: str) -> str:
        """What to say of a cell that was not found because it fits several states."""
        several = folded(cell) in self._names.by_key or len(self._valued(cell)) > 1
        return "It is ambiguous, so spell the state exactly." if several else ""

    def _by_letters(self, cell: str) -> int | None:
        name = self._names.find(cell)
        return None if name is None else self._names.places[name]

    def _by_value(self, cell: str) -> int | None:
        """`1,000` may be 1 or 1000, so it names a state only if just one of those is one."""
        found = self._valued(cell)
        return found.pop() if len(found) == 1 else None

    def _valued(self, cell: str) -> set[int | None]:
        readings = numerals(cell)
        if "," not in cell and "," not in self._marks:
            readings.pop(",", None)
        return {self._numbered(Decimal(numeral)) for numeral in readings.values()} - {None}

    def _numbered(self, value: Decimal) -> int | None:
        if isinstance(self._states, Numbered):
            return int(value) if 0 <= value < len(self._states) and value == int(value) else None
        name = self._values.get(value)
        return None if name is None else self._names.places[name]

    @cached_property
    def _values(self) -> dict[Hashable, str | None]:
        return Names(self._states, _value).by_key

    def _by_truth(self, cell: str) -> int | None:
        if len(self._states) != 2 or (word := folded(cell)) not in ("false", "true"):
            return None
        answers = *ANSWERS[word == "true"], str(int(word == "true"))
        found = [i for i, state in enumerate(self._states) if state.casefold() in answers]
        return found[0] if len(found) == 1 else None


def _value(state: str) -> Decimal | None:
    return next(map(Decimal, numerals(state).values()), None)
