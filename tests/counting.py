"""Counting calls, which tests do in place of timing."""


def counted(monkeypatch, owner, name):
    """A list that gains an item with each call of the function `name` of a module or class."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(1) or function(*given))
    return calls
