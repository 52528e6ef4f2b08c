"""Users' names as text that is safe to print."""


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
