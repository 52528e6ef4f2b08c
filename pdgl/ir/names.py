"""How arcs get distinct names, and how a pattern picks some of them."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from pdgl.ir.errors import Error, suggestion


def unique_names(names: Iterable[str]) -> list[str]:
    """The names, with `#2`, `#3`, … after each repeat. A name's first use is never changed.

    >>> unique_names(["p", "q", "p", "p#2"])
    ['p', 'q', 'p#3', 'p#2']
    """
    stated = list(names)
    taken = set(stated)
    uses: dict[str, int] = {}
    unique = []
    for name in stated:
        count = uses.get(name, 0) + 1
        while count > 1 and f"{name}#{count}" in taken:
            count += 1
        uses[name] = count
        unique.append(name if count == 1 else f"{name}#{count}")
    return unique


def member_name(array: str, index: Iterable[int]) -> str:
    return f"{array}[{','.join(map(str, index))}]"


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The arc called `pattern`, or else those that it matches as a glob.

    The wildcards are `*` and `?`. Brackets stand for themselves, since names such as `Z[0]` hold
    them.

    >>> matching("net.*", ["net.A", "data", "net.B"])
    ['net.A', 'net.B']
    """
    known = names if isinstance(names, Collection) else list(names)
    if pattern in known:
        return [pattern]
    glob = pattern.replace("[", "[[]")
    if found := [name for name in known if fnmatchcase(name, glob)]:
        return found
    raise Error(f"No arc matches {pattern!r}. {suggestion(pattern, known)}")
