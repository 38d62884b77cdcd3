"""NAVSIM's metric caches as a dataset of scenes."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, SupportsIndex

import torch
from torch.utils.data import Dataset

from trajmetrics.leaderboards.navsim.scene import Scene

if TYPE_CHECKING:
    from trajmetrics.readers.navsim_cache import CachedScene


class MetricCaches(Dataset[Scene]):
    """The scenes of a folder of NAVSIM's metric caches, of v1.1 or v2, or of a pack made by `trajmetrics pack`.

    It is a map-style dataset, indexed by position or by token. An item is a `Scene` with S = 1, and a `DataLoader`
    batches items with its default `collate_fn`. Neither nuPlan nor NAVSIM is needed, and no code in a cache is run.
    Scenes are read when they are asked for, and a pack is many times faster to read than the caches.

    Args:
        path: The folder that holds the `metric_cache.pkl` files, at any depth, or the pack.

    Attributes:
        tokens: The scenes' names, sorted.

    Examples:
        >>> caches = MetricCaches("tests/files/navsim/v2/metric_cache")
        >>> caches.tokens[0], caches["416ed715352df1ea"].version, len(caches.batch(caches.tokens[:3]))
        ('416ed715352df1ea', 2, 3)
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # Imported here, so that importing trajmetrics does not pay for the readers.
        from trajmetrics.readers.navsim_cache import CacheFolder
        from trajmetrics.readers.navsim_pack import Pack, is_pack

        self.path = Path(path).expanduser()
        self._store = Pack(self.path) if is_pack(self.path) else CacheFolder(self.path)
        self.tokens = list(self._store.tokens)

    def __len__(self) -> int:
        return len(self._store.tokens)

    def __contains__(self, token: object) -> bool:
        return token in self._positions

    def __getitem__(self, key: str | SupportsIndex) -> Scene:
        return as_scene(self.read(key))

    def batch(self, tokens: Iterable[str | SupportsIndex]) -> Scene:
        """One padded `Scene` of these tokens or positions, in their order."""
        return Scene.stack([self[token] for token in ([tokens] if isinstance(tokens, str) else tokens)])

    def read(self, key: str | SupportsIndex) -> CachedScene:
        """A scene as NumPy arrays without padding, with its log's name and its time."""
        if isinstance(key, str):
            if key not in self._positions:
                raise KeyError(f"{self.path} has no scene with the token {key!r}.")
            return self._store.read(self._positions[key])
        if "bool" in str(getattr(key, "dtype", type(key))):  # it would be read as position 0 or 1
            raise TypeError("MetricCaches takes tokens or positions, not a mask: pass the positions where it is true.")
        position = operator.index(key)
        if not -len(self) <= position < len(self):
            raise IndexError(f"{self.path} has {len(self)} scenes, so none at position {position}.")
        return self._store.read(position % len(self))

    def stored_together(self, tokens: Iterable[str]) -> list[list[str]]:
        """The tokens by their log's folder, or in a pack by their log."""
        groups: dict[str, list[str]] = {}
        for token in tokens:
            groups.setdefault(self._store.place(self._positions[token]), []).append(token)
        return list(groups.values())

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {token: position for position, token in enumerate(self._store.tokens)}


def as_scene(cached: CachedScene) -> Scene:
    return Scene(**{name: torch.from_numpy(values[None]) for name, values in cached.padded().items()})
