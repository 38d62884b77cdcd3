"""How every reader words its refusals."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager


class FileError(ValueError):
    """A refusal whose message already begins with the name of its file."""


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Put the file's name to any failure. Libraries raise many kinds of error on a damaged file."""
    try:
        yield
    except (FileError, ImportError):
        raise
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        raise FileError(f"{path}: {cause or type(error).__name__}") from error


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional library: if it is missing, say how to install it."""
    try:
        yield
    except ImportError as error:
        raise ModuleNotFoundError(f'{error}. In a clone of trajmetrics: pip install ".[{extra}]"') from error


def listed(names: Collection[object], most: int = 10) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(sorted(map(str, names))[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
