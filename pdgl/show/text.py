"""Users' names as text that is safe to print."""

import unicodedata

_JOINERS = "\u200c\u200d"
"""They are part of the spelling of Persian and Indic words, and of emoji."""


def printable(text: str, keep: str = "\n\t") -> str:
    """`text` with control characters but `keep` spelled out, so no name drives the terminal."""
    if text.isprintable():
        return text
    return "".join(c if _is_writing(c) or c in keep else ascii(c)[1:-1] for c in text)


def _is_writing(character: str) -> bool:
    is_space = unicodedata.category(character) == "Zs"
    return character.isprintable() or is_space or character in _JOINERS
