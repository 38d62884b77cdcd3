"""A pack: NAVSIM's caches, converted once into files that are mapped into memory.

It is a folder. `pack.json` holds the format's number, the tokens, the names of the logs, and each field's dtype and
number of axes. A shard is a safetensors file with one flat array for each dtype, in which a scene's fields lie one
after another, so that reading it touches few pages. Row i of the shard's `scenes` describes its scene i: the number of
the log, the time, where each dtype's values start and stop, and the shapes of the fields.
"""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

from trajmetrics.readers.errors import naming, needs_extra
from trajmetrics.readers.navsim_cache import CachedScene

INDEX = "pack.json"
FORMAT = 1
SCENES_PER_SHARD = 256
_DTYPES = ("float64", "int64", "bool")


def is_pack(path: Path) -> bool:
    return (path / INDEX).is_file()


class Pack:
    """Opening reads only the index. A shard is mapped just while a scene is read, so memory never grows."""

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder.absolute())
        with naming(folder / INDEX):
            index = json.loads((folder / INDEX).read_bytes())
            if index.get("format") != FORMAT:
                raise ValueError(
                    f"the pack has format {index.get('format')}, and this trajmetrics reads format {FORMAT}: "
                    "upgrade trajmetrics, or pack the caches again"
                )
            self.tokens: list[str] = index["tokens"]
            self._fields, self._logs, self._per_shard = index["fields"], index["logs"], index["scenes_per_shard"]

    def read(self, position: int) -> CachedScene:
        with needs_extra("navsim"):
            from safetensors import safe_open
        shard, row = divmod(position, self._per_shard)
        path = f"{self._folder}/{_shard_name(shard)}"
        with naming(path), safe_open(path, "numpy") as file:
            numbers = iter(file.get_slice("scenes")[row : row + 1].ravel().tolist())
            log, time_us = islice(numbers, 2)
            rest = {dtype: file.get_slice(dtype)[next(numbers) : next(numbers)] for dtype in _DTYPES}
            arrays = {}
            for name, (dtype, axes) in self._fields.items():
                shape = tuple(islice(numbers, axes))
                size = math.prod(shape)
                arrays[name], rest[dtype] = rest[dtype][:size].reshape(shape), rest[dtype][size:]
            return CachedScene(arrays, self._logs[log], time_us)

    def place(self, position: int) -> str:
        """The name of the scene's log."""
        return self.read(position).log


def write_pack(scenes: Iterable[tuple[str, CachedScene]], folder: Path) -> int:
    """Write scenes with their tokens, and return their number. The folder appears only when it is whole."""
    with needs_extra("navsim"):
        from safetensors.numpy import save
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise ValueError(f"{folder} exists already: remove it, or name a new folder for the pack.")
    folder = folder.resolve()
    with naming(folder.parent):
        folder.parent.mkdir(parents=True, exist_ok=True)
    tokens: list[str] = []
    logs: dict[str, int] = {}
    fields: dict[str, tuple[str, int]] = {}
    remaining = iter(scenes)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as temporary:
        draft = Path(temporary, "pack")
        draft.mkdir()
        while shard := dict(islice(remaining, SCENES_PER_SHARD)):
            for token, scene in shard.items():
                own = {name: (values.dtype.name, values.ndim) for name, values in scene.arrays.items()}
                fields = fields or own
                if own != fields:
                    raise ValueError(f"The caches of {next(iter(tokens or shard))} and {token} are of different kinds.")
                logs.setdefault(scene.log, len(logs))
            name = _shard_name(len(tokens) // SCENES_PER_SHARD)
            (draft / name).write_bytes(save(_flattened(shard.values(), fields, logs)))
            tokens += shard
        if not tokens:
            raise ValueError("No scene could be read, so no pack was written.")
        index = {"format": FORMAT, "scenes_per_shard": SCENES_PER_SHARD, "fields": fields, "logs": list(logs)}
        (draft / INDEX).write_text(json.dumps({**index, "tokens": tokens}), encoding="utf-8")
        draft.replace(folder)
    return len(tokens)


def _flattened(
    scenes: Iterable[CachedScene], fields: dict[str, tuple[str, int]], logs: dict[str, int]
) -> dict[str, np.ndarray]:
    parts: dict[str, list[np.ndarray]] = {dtype: [] for dtype in _DTYPES}
    rows, stops = [], dict.fromkeys(_DTYPES, 0)
    for scene in scenes:
        row = [logs[scene.log], scene.time_us]
        for dtype in _DTYPES:
            own = [scene.arrays[name].ravel() for name in fields if fields[name][0] == dtype]
            own.append(np.zeros(1, dtype))  # safetensors refuses some empty slices
            parts[dtype] += own
            row += [stops[dtype], stops[dtype] + sum(map(len, own))]
            stops[dtype] = row[-1]
        rows.append(row + [size for name in fields for size in scene.arrays[name].shape])
    return {dtype: np.concatenate(own) for dtype, own in parts.items()} | {"scenes": np.array(rows, np.int64)}


def _shard_name(number: int) -> str:
    return f"scenes-{number:05}.safetensors"
