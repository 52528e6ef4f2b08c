"""The optional folder of public data and reference solvers that lies beside the repository."""

import importlib
import sys
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
DATA = SHARED / "data"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")


def reference(name):
    """The module ../shared/reference/<name>.py."""
    folder = str(SHARED / "reference")
    if folder not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(name)
