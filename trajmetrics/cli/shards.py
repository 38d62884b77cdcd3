"""Reading a run's ``.npz`` and ``.pt`` files, one at a time, without running code from them."""

import dataclasses
import difflib
import inspect
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from trajmetrics import TrajectoryMetric
from trajmetrics._core.tensors import as_tensor
from trajmetrics.leaderboards.navsim import NavsimPDM, Scene

_ID = re.compile(r"(.*_)?ids?")
_SCENE_FIELDS = [field.name for field in dataclasses.fields(Scene)]


class Shard(NamedTuple):
    path: Path
    inputs: dict[str, Any]  # the keyword arguments of ``update``
    ids: dict[str, np.ndarray]


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Put the file's name to any failure. The readers raise many kinds of error on a damaged file."""
    try:
        yield
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        raise ValueError(f"{path}: {cause or type(error).__name__}") from error


def read_shard(path: Path, metric: TrajectoryMetric, with_ids: bool) -> Shard:
    parameters = inspect.signature(metric.measure).parameters
    required = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    optional = [name for name in parameters if name not in required]
    if isinstance(metric, NavsimPDM):
        required = ["plan", *_SCENE_FIELDS]
    if metric.columns.subsets:
        required.append("subset")

    with naming(path), _open(path) as arrays:
        _check_names(list(map(str, arrays)), required, optional)
        inputs: dict[str, Any] = {
            name: as_tensor(_array(arrays, name), name).to(metric.device)
            for name in required + optional
            if name in required or (name in arrays and (path.suffix == ".npz" or arrays[name] is not None))
        }
        if isinstance(metric, NavsimPDM):
            inputs["scene"] = Scene(**{name: inputs.pop(name) for name in _SCENE_FIELDS})
        ids = {name: np.asarray(_array(arrays, name)) for name in arrays if with_ids and _ID.fullmatch(str(name))}
    return Shard(path, inputs, ids)


@contextmanager
def _open(path: Path) -> Iterator[Mapping[str, Any]]:
    if path.suffix == ".npz":
        if not zipfile.is_zipfile(path):
            raise ValueError("not an .npz archive, or truncated")
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            yield arrays
        return
    if torch.__version__ < "2.6":
        raise ValueError("reading .pt files safely needs torch 2.6 or newer; save the arrays as .npz instead")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise ValueError(f"unreadable or truncated ({error.strerror})") from error
    except Exception as error:  # torch's own message advises to load it unsafely
        raise ValueError(
            "truncated, not a torch file, or it holds objects other than tensors (NumPy arrays too), "
            "which are not loaded because they could run code"
        ) from error
    if not isinstance(content, Mapping):
        raise ValueError(f"it holds a {type(content).__name__}, not a dict of named tensors")
    yield content


def _array(arrays: Mapping[str, Any], name: str) -> Any:
    try:
        return arrays[name]
    except ValueError as error:
        hint = " Loading objects could run code: save numbers, or text with .astype(str)." * ("pickle" in str(error))
        raise ValueError(f"cannot read the array {name}: {error}.{hint}") from error


def _check_names(found: list[str], required: list[str], optional: list[str]) -> None:
    if missing := [name for name in required if name not in found]:
        raise ValueError(f"no array named {', '.join(missing)}; found: {', '.join(found) or 'none'}")
    unused = [name for name in found if name not in required + optional and not _ID.fullmatch(name)]
    for name in unused:  # left unread, a misnamed mask would give wrong numbers
        meant = difflib.get_close_matches("valid_mask" if name in ("mask", "valid") else name, optional, 1, 0.8)
        if meant and meant[0] not in found:
            raise ValueError(f"the array {name} would not be read: name it {meant[0]}, or remove it")
    if unused:
        warnings.warn(f"Arrays not used: {', '.join(unused)}.", stacklevel=1)
