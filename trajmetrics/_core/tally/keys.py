"""Key names: ``name[/k=K][/by_t=SECONDS][/subset=NAME][_std|_sem|_n|_qNN]``."""

from __future__ import annotations

import math
import re


def seconds_label(seconds: float) -> str:
    """One decimal, or as many more as it takes to be true."""
    decimals = 1
    while not math.isclose(round(seconds, decimals), seconds, rel_tol=1e-7):  # a float32 time step passes too
        decimals += 1
    return f"{seconds:.{decimals}f}"


def key_name(name: str, k: int | None = None, seconds: float | None = None) -> str:
    if k is not None:
        name += f"/k={k}"
    if seconds is not None:
        name += f"/by_t={seconds_label(seconds)}"
    return name


def in_subset(key: str, subset: str) -> str:
    if key.endswith("_std"):
        return f"{key.removesuffix('_std')}/subset={subset}_std"
    return f"{key}/subset={subset}"


def split_horizon(key: str) -> tuple[str, str | None]:
    """``"fde/by_t=3.0_std"`` to ``("fde_std", "3.0")``. Flat keys split too."""
    found = re.search(r"[/_]by_t[=_](\d+\.\d+)", key)
    return (key, None) if found is None else (key[: found.start()] + key[found.end() :], found[1])


def is_statistic(key: str) -> bool:
    """Whether the key describes another: its spread, standard error, count or a quantile."""
    return re.search(r"_(std|sem|n|q[\d.]+)$", key) is not None


def flat_key(key: str) -> str:
    return key.replace("/", "_").replace("=", "_")
