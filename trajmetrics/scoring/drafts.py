"""Writing a file whole or not at all."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trajmetrics.readers.errors import naming


@contextmanager
def draft_of(path: Path, *, only_writer: bool = False) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if all goes well.

    The `only_writer` of a path always uses the same draft, and so clears away what a killed run left.
    """
    with naming(path):
        if path.exists() and not path.is_file():  # such as a pipe
            yield path
            return
        target = path.resolve()
        draft = target.with_name(f".{target.name}.part" if only_writer else f".{uuid.uuid4().hex}.part")
        try:
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
