"""Reading a run's ``.npz`` and ``.pt`` files, one at a time, without running code from them."""

from __future__ import annotations

import dataclasses
import difflib
import inspect
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from trajmetrics import TrajectoryMetric
from trajmetrics._core.tensors import as_tensor
from trajmetrics.leaderboards.navsim import NavsimPDM, Scene

_ID = re.compile(r"(.*_)?ids?")
_SCENE_ID = re.compile(r"(scene|scenario)_ids?")
_SCENE_FIELDS = [field.name for field in dataclasses.fields(Scene)]


class Shard(NamedTuple):
    path: Path
    inputs: dict[str, Any]  # the keyword arguments of ``update``
    ids: dict[str, np.ndarray]
    scenes: Sequence[Any] = ()  # the ids from which its scene_index was made


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Put the file's name to any failure. The readers raise many kinds of error on a damaged file."""
    try:
        yield
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        raise ValueError(f"{path}: {cause or type(error).__name__}") from error


def read_shard(path: Path, metric: TrajectoryMetric) -> Shard:
    parameters = inspect.signature(metric.measure).parameters
    required = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    optional = [name for name in parameters if name not in required]
    if isinstance(metric, NavsimPDM):
        required = ["plan", *_SCENE_FIELDS]
    if metric.columns.subsets:
        required.append("subset")

    with naming(path), _open(path) as arrays:
        found = list(map(str, arrays))
        if missing := [name for name in required if name not in found]:
            raise ValueError(f"no array named {', '.join(missing)}; found: {', '.join(found) or 'none'}")
        inputs: dict[str, Any] = {
            name: as_tensor(_array(arrays, name), name).to(metric.device)
            for name in required + optional
            if name in found
        }
        ids = _ids(arrays, [name for name in found if _ID.fullmatch(name)])
        _check_unused(
            arrays, [name for name in found if name not in inputs and not _ID.fullmatch(name)], inputs, optional
        )
        if isinstance(metric, NavsimPDM):
            inputs["scene"] = Scene(**{name: inputs.pop(name) for name in _SCENE_FIELDS})
        scene_ids = next((ids[name] for name in ids if _SCENE_ID.fullmatch(name)), None)
        if scene_ids is None or scene_ids.ndim != 1 or "scene_index" not in optional or "scene_index" in inputs:
            return Shard(path, inputs, ids)
        scenes, index = np.unique(scene_ids, return_inverse=True)
        return Shard(path, inputs | {"scene_index": torch.from_numpy(index).to(metric.device)}, ids, scenes.tolist())


@contextmanager
def _open(path: Path) -> Iterator[Mapping[str, Any]]:
    if path.suffix != ".npz":
        yield _load_tensors(path)
    elif not zipfile.is_zipfile(path):
        raise ValueError("not an .npz archive, or truncated")
    else:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            yield arrays


def _load_tensors(path: Path) -> Mapping[str, Any]:
    if torch.__version__ < "2.6":
        raise ValueError("reading .pt files safely needs torch 2.6 or newer; save the arrays as .npz instead")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch's own message advises to load it unsafely
        if refused := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise ValueError(f"it holds more than tensors ({refused[1]}), and loading that could run code") from error
        raise ValueError("truncated, or not a file that torch.save wrote with its default settings") from error
    if not isinstance(content, Mapping):
        raise ValueError(f"it holds a {type(content).__name__}, not a dict of named tensors")
    if zipfile.is_zipfile(path):  # torch.load does not read the checksums
        with zipfile.ZipFile(path) as archive:
            if any(entry.CRC for entry in archive.infolist()) and archive.testzip():
                raise ValueError("damaged: its checksums do not match")
    return {name: value for name, value in content.items() if value is not None}


def _array(arrays: Mapping[str, Any], name: str) -> Any:
    try:
        return arrays[name]
    except ValueError as error:
        hint = " Loading objects could run code: save numbers, or text with .astype(str)." * ("pickle" in str(error))
        raise ValueError(f"cannot read the array {name}: {error}.{hint}") from error


def _ids(arrays: Mapping[str, Any], names: list[str]) -> dict[str, np.ndarray]:
    ids = {}
    for name in names:
        try:
            array = np.asarray(_array(arrays, name))
            ids[name] = np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array
        except ValueError as error:  # the scores need no ids
            warnings.warn(f"Ids left out: {error}", stacklevel=1)
    return ids


def _check_unused(arrays: Mapping[str, Any], unused: list[str], inputs: dict[str, Any], optional: list[str]) -> None:
    """Left unread, a misnamed mask would give wrong numbers."""
    absent = [name for name in optional if name not in inputs]
    for name in unused:
        meant = difflib.get_close_matches(name, absent, 1, 0.8)
        like_a_mask = "valid_mask" in absent and re.search("mask|valid|avail", name)
        if like_a_mask and np.shape(_array(arrays, name)) == inputs["gt_xyz"].shape[:-1]:
            meant = ["valid_mask (true where observed)"]
        if meant:
            raise ValueError(f"the array {name} would not be read: name it {meant[0]}, or remove it")
    if unused:
        warnings.warn(f"Arrays not used: {', '.join(unused)}.", stacklevel=1)
