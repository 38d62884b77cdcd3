"""A pack: NAVSIM's caches, converted once into files that are mapped into memory.

It is a folder. `pack.json` holds the format's number, the tokens, and how many scenes each shard has. A shard is a
safetensors file with the arrays of its scenes joined along their first axis; column i of its `starts` says where each
scene begins in the i-th of the `fields`.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trajmetrics.readers.errors import naming, needs_extra
from trajmetrics.readers.navsim_cache import CachedScene

INDEX = "pack.json"
FORMAT = 1
SCENES_PER_SHARD = 256


def is_pack(path: Path) -> bool:
    return (path / INDEX).is_file()


class _Shard(NamedTuple):
    path: Path
    fields: list[tuple[str, Any, np.ndarray]]  # the name, the mapped array, and an empty one of its kind
    starts: np.ndarray
    logs: list[str]
    times: np.ndarray


class Pack:
    """Opening reads only the index. A shard is mapped when one of its scenes is first read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._shards: dict[int, _Shard] = {}
        with naming(folder / INDEX):
            index = json.loads((folder / INDEX).read_bytes())
            if index.get("format") != FORMAT:
                raise ValueError(
                    f"the pack has format {index.get('format')}, and this trajmetrics reads format {FORMAT}: "
                    "upgrade trajmetrics, or pack the caches again"
                )
            self.tokens: list[str] = list(index["tokens"])
            self._fields, self._per_shard = list(index["fields"]), int(index["scenes_per_shard"])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_shards": {}}  # a worker process maps the files itself

    def read(self, position: int) -> CachedScene:
        number, row = divmod(position, self._per_shard)
        path, stored, starts, logs, times = self._shard(number)
        with naming(path):
            arrays = {
                name: values[start:stop] if start < stop else empty.copy()
                for (name, values, empty), start, stop in zip(stored, *starts[row : row + 2].tolist())
            }
            return CachedScene(arrays, logs[row], int(times[row]))

    def place(self, position: int) -> str:
        """The name of the scene's log."""
        number, row = divmod(position, self._per_shard)
        return self._shard(number).logs[row]

    def _shard(self, number: int) -> _Shard:
        if number not in self._shards:
            self._shards[number] = self._open(number)
        return self._shards[number]

    def _open(self, number: int) -> _Shard:
        with needs_extra("navsim"):
            from safetensors import safe_open
        path = self._folder / _shard_name(number)
        with naming(path):
            file = safe_open(str(path), "numpy")
            stored = [(name, file.get_slice(name), file.get_tensor(f"no_{name}")) for name in self._fields]
            logs = json.loads(file.metadata()["logs"])
            return _Shard(path, stored, file.get_tensor("starts"), logs, file.get_tensor("time_us"))


def write_pack(scenes: Iterable[tuple[str, CachedScene]], folder: Path) -> int:
    """Write scenes with their tokens, and return their number. The folder appears only when it is whole."""
    with needs_extra("navsim"):
        from safetensors.numpy import save
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise ValueError(f"{folder} exists already: remove it, or name a new folder for the pack.")
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    tokens: list[str] = []
    fields: list[str] = []
    remaining = iter(scenes)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as temporary:
        draft = Path(temporary, "pack")
        draft.mkdir()
        while shard := dict(islice(remaining, SCENES_PER_SHARD)):
            fields = fields or sorted(next(iter(shard.values())).arrays)
            for token, scene in shard.items():
                if sorted(scene.arrays) != fields:
                    first = next(iter(tokens or shard))
                    raise ValueError(f"The caches of {first} and {token} are of different versions or kinds.")
            logs = {"logs": json.dumps([scene.log for scene in shard.values()])}
            name = _shard_name(len(tokens) // SCENES_PER_SHARD)
            (draft / name).write_bytes(save(_joined(list(shard.values()), fields), logs))
            tokens += shard
        if not tokens:
            raise ValueError("No scene could be read, so no pack was written.")
        index = {"format": FORMAT, "scenes_per_shard": SCENES_PER_SHARD, "fields": fields, "tokens": tokens}
        (draft / INDEX).write_text(json.dumps(index), encoding="utf-8")
        draft.replace(folder)
    return len(tokens)


def _joined(scenes: list[CachedScene], fields: list[str]) -> dict[str, np.ndarray]:
    arrays = {name: np.concatenate([scene.arrays[name] for scene in scenes]) for name in fields}
    sizes = [[0] * len(fields), *([len(scene.arrays[name]) for name in fields] for scene in scenes)]
    # Safetensors refuses some empty slices, so an empty array of each kind is stored.
    arrays |= {f"no_{name}": values[:0] for name, values in arrays.items()}
    return arrays | {"starts": np.cumsum(sizes, 0), "time_us": np.array([scene.time_us for scene in scenes])}


def _shard_name(number: int) -> str:
    return f"scenes-{number:05}.safetensors"
