"""What the user asked for."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from trajmetrics._core.inputs.options import check_count, check_counts


@dataclass
class Request:
    """The options that scoring and comparing share. docs/command.md explains each."""

    truth: Any = None  # a Path, once constructed
    benchmark: str | None = None
    time_step: float | None = None
    horizons: Any = None
    k: Any = None
    select: str | None = None
    subsets: Sequence[str] | None = None
    rename: Any = None  # a dict of saved names to new ones, once constructed
    split: str | None = None
    model: str | Path | None = None
    allow_missing: bool = False
    device: str | torch.device = "cpu"
    workers: int = 1
    distributed: bool = False

    def __post_init__(self) -> None:
        self.truth = None if self.truth is None else Path(self.truth)
        self.workers = check_count("--workers", self.workers, 0)
        self.horizons = None if self.horizons is None else check_counts("horizons", self.horizons)
        self.rename = _renaming(self.rename) if isinstance(self.rename, str) else self.rename
        self.device = usable_device(self.device)

    def given(self, *names: str) -> dict[str, Any]:
        """Those of the options that the user set."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def usable_device(name: str | torch.device) -> torch.device:
    """Where a launcher has numbered the ranks, `cuda` is this rank's own GPU."""
    try:
        is_own = name == "cuda" and "LOCAL_RANK" in os.environ
        device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if is_own else name)
        torch.zeros(1, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:  # torch asserts that it was built for CUDA
        cause = str(error).partition("\n")[0]
        raise ValueError(f"--device {name} cannot be used with torch {torch.__version__}: {cause}") from None
    return device


def _renaming(text: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in text.split(",")]
    if not all(old and sign for old, sign, _ in pairs):
        raise ValueError(f"--rename takes pairs such as pred=pred_xyz,target=gt_xyz, got {text!r}.")
    return {old.strip(): new.strip() for old, _, new in pairs}


def flag(option: str) -> str:
    return "-k" if option == "k" else f"--{option.replace('_', '-')}"
