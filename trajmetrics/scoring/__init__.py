"""Scoring saved predictions, in the formats in which people hold them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, Union

__all__ = ["score_files"]

PathLike = Union[str, "os.PathLike[str]"]


def score_files(
    predictions: PathLike | Sequence[PathLike],
    truth: PathLike | None = None,
    benchmark: str | None = None,
    **options: Any,
) -> dict[str, float | None]:
    """Score saved predictions by their benchmark's rules, as `trajmetrics score` does.

    Args:
        predictions: A file, a folder of shards, or several of either. Their format is recognised.
        truth: The file or folder of the ground truth, unless the predictions carry it.
        benchmark: Whose rules apply, such as `"waymo"` or `"ethucy"`. A submission implies its own.
        **options: The command's options, spelt with underscores: `k`, `horizons`, `time_step`, `select`, `subsets`,
            `rename` (a dict), `split`, `model`, `allow_missing`, `workers`, `device`, `per_sample`, `plot` and
            `navsim_csv`. With `distributed=True`, all ranks of the default process group call this together and
            share the work.

    Returns:
        The dict that `--json` prints: each key's value, with `_sem` and `_n`. NaN is None.

    Raises:
        ValueError: For a file that cannot be scored. The message names the file and the cause.
        ModuleNotFoundError: If the format needs an extra that is not installed.

    Examples:
        >>> import numpy as np, pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "run.npz")
        ...     np.savez(path, pred=[[[3.0, 4.0]]], target=[[[0.0, 0.0]]])
        ...     score_files(path, rename={"pred": "pred_xyz", "target": "gt_xyz"})["fde"]
        5.0
    """
    from trajmetrics.scoring.jobs import score, without_nan  # late: `import trajmetrics` needs no NumPy
    from trajmetrics.scoring.request import Request

    outputs = {name: options.pop(name, None) for name in ("per_sample", "plot", "navsim_csv")}
    if "timestep_horizons" in options:  # as the classes spell it
        options["horizons"] = options.pop("timestep_horizons")
    paths = [predictions] if isinstance(predictions, (str, os.PathLike)) else predictions
    return without_nan(score(paths, Request(truth, benchmark, **options), **outputs).values)
