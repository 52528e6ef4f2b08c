"""The checkpoint on disk: one `torch.save` of plain data, with a version and a digest."""

import errno
import io
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pdgl.formats.files import write_bytes
from pdgl.ir import Error, Location
from pdgl.lir.fingerprints.digests import digest

FORMAT, VERSION = "pdgl checkpoint", 1

_PLAIN = type(None), bool, int, float, str, bytes, torch.Size


class File:
    """It does not replace what another run has written."""

    def __init__(self, path: Path) -> None:
        self._path, self.where = path, Location(str(path))
        self._stamp: tuple[int, ...] | None = None
        self._digests: list[str] = []
        """Those of the file as this run last read or wrote it."""

    def read(self) -> dict[str, Any] | None:
        """None if there is no such file yet."""
        path, self._stamp = self._path, _stamp(self._path)
        is_usable = os.path.isfile(path) or self._stamp is None
        if not (is_usable and os.path.isdir(path.parent) and os.access(path.parent, os.W_OK)):
            raise Error(
                "A checkpoint cannot be written here. Name a file in a writable folder.", self.where
            )
        if self._stamp is None:
            return None
        found, saved = _loaded(path)
        self._digests = [found]
        return saved

    def write(self, content: Mapping[str, Any]) -> None:
        saved = {"version": VERSION, **content}
        new = digest(saved)
        data = encoded({"format": FORMAT, "digest": new, **saved})
        is_touched = _stamp(self._path) not in (None, self._stamp)
        if is_touched and _loaded(self._path)[0] not in self._digests:
            raise Error(
                "Another run has written this checkpoint, so this one has stopped. Give each run "
                "a file of its own; under torchrun, give `run` distributed=True.",
                self.where,
            )
        self._digests = [*self._digests, new]  # A write that fails leaves either.
        write_bytes(self._path, data)
        self._stamp, self._digests = _stamp(self._path), [new]


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _loaded(path: Path) -> tuple[str, dict[str, Any]]:
    """The digest, and the content."""
    where = Location(str(path))
    try:
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            saved = torch.load(stream, weights_only=True)
        version = int(saved["version"]) if saved.pop("format") == FORMAT else 0
        is_sound = version > 0 and (stated := saved.pop("digest")) == digest(saved)
    except (MemoryError, RecursionError):
        raise
    except Exception as error:  # Torch has a different one for each kind of damage.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise Error(f"The checkpoint cannot be read: {error.strerror}.", where) from None
        version, is_sound = 0, False
    if version > VERSION:
        raise Error(
            f"The checkpoint has version {version}, and this pdgl reads up to {VERSION}. "
            "Upgrade pdgl.",
            where,
        )
    if not is_sound:
        raise Error(
            "The file is damaged, or is not a pdgl checkpoint. Name another file, or delete this "
            "one to start afresh.",
            where,
        )
    return stated, saved


def encoded(value: Any) -> bytes:
    stream = io.BytesIO()
    torch.save(value, stream)
    return stream.getvalue()


def decoded(data: bytes) -> Any:
    return torch.load(io.BytesIO(data), weights_only=True)


def plain(value: Any, what: str) -> Any:
    """`value` as data that loads without running code. Tensors are not copied."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Tensor):
        return value.detach()
    if isinstance(value, Mapping):
        return {plain(key, what): plain(part, what) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(plain(part, what) for part in value)
    raise Error(
        f"A checkpoint cannot hold the {type(value).__name__} in {what}. It takes tensors, "
        "numbers and text, and lists, tuples and dicts of them."
    )
