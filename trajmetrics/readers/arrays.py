"""Named arrays in `.npz` and `.pt` files, read without running code from them."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trajmetrics.readers.errors import naming

SUFFIXES = (".npz", ".pt", ".pth")
MAX_UNPACKED_BYTES = 2**35


class Arrays(Mapping[str, Any]):
    """Each array or tensor by its name. Those of an `.npz` are read when they are looked up."""

    def __init__(self, content: Mapping[str, Any], rename: Mapping[str, str]) -> None:
        self._content = content
        self._saved_names: dict[str, str] = {}
        for saved in content:
            if (name := rename.get(saved, str(saved))) in self._saved_names:
                raise ValueError(f"the arrays {self._saved_names[name]} and {saved} would both be named {name}")
            if name:
                self._saved_names[name] = saved

    def __getitem__(self, name: str) -> Any:
        try:
            value = self._content[self._saved_names[name]]
            array = value.detach() if isinstance(value, torch.Tensor) else np.asarray(value)
            if isinstance(array, np.ndarray) and array.dtype.hasobject:
                raise ValueError("it is not a regular array of numbers or text")
        except ValueError as error:
            hint = " Loading objects could run code: save numbers, or text with .astype(str)." * (
                "pickle" in str(error)
            )
            raise ValueError(f"cannot read the array {name}: {error}.{hint}") from error
        return np.char.decode(array, "utf-8") if isinstance(array, np.ndarray) and array.dtype.kind == "S" else array

    def __contains__(self, name: object) -> bool:
        return name in self._saved_names

    def __iter__(self) -> Iterator[str]:
        return iter(self._saved_names)

    def __len__(self) -> int:
        return len(self._saved_names)


@contextmanager
def open_arrays(path: str | Path, rename: Mapping[str, str] | None = None) -> Iterator[Arrays]:
    """Open an `.npz`, or a `.pt` that holds a dict. Lists of floats are read as float64.

    Args:
        path: The file.
        rename: New names for saved ones. An array whose new name is empty is left out.
    """
    with naming(path), open(path, "rb") as file:
        if Path(path).suffix.lower() != ".npz":
            yield Arrays(_load_tensors(file), rename or {})
        elif not zipfile.is_zipfile(file):
            raise ValueError("not an .npz archive, or truncated")
        else:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as content:
                _check_archive(content.zip)
                yield Arrays(content, rename or {})


def _check_archive(archive: Any) -> None:
    entries = archive.infolist()
    if min((entry.header_offset for entry in entries), default=0) or len(set(archive.namelist())) < len(entries):
        raise _saved_twice()
    if sum(entry.file_size for entry in entries) > MAX_UNPACKED_BYTES:
        raise ValueError("it unpacks to more than the limit of 32 GiB; save it as several shards")


def _saved_twice() -> ValueError:
    return ValueError("it was saved to more than once, and only one part would be read; give each part its own file")


def _load_tensors(file: Any) -> Mapping[str, Any]:
    if torch.__version__ < "2.6":
        raise ValueError("reading .pt files safely needs torch 2.6 or newer; save the arrays as .npz instead")
    if is_archive := zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            _check_archive(archive)
            if any(entry.CRC for entry in archive.infolist()) and archive.testzip():  # torch.load skips them
                raise ValueError("damaged: its checksums do not match")
    file.seek(0)
    try:
        content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # torch's own message advises to load it unsafely
        if refused := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise ValueError(f"it holds more than tensors ({refused[1]}), and loading that could run code") from error
        raise ValueError("truncated, or not a file that torch.save wrote with its default settings") from error
    if not is_archive and file.read(1):
        raise _saved_twice()
    if not isinstance(content, Mapping):
        raise ValueError(f"it holds a {type(content).__name__}, not a dict of named tensors")
    return {name: value for name, value in content.items() if value is not None}
