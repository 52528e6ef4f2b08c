"""Users' names as text that is safe to print."""


def printable(text: str, keep: str = "\n\t") -> str:
    """`text` with control characters but `keep` spelled out, so no name drives the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)
