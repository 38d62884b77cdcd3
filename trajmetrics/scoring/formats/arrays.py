"""Arrays in .npz and .pt files, named as `update` names them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from trajmetrics.readers.errors import naming
from trajmetrics.scoring.benchmarks import Benchmark
from trajmetrics.scoring.formats.named_arrays import Named, Wanted, read_named, wanted_by
from trajmetrics.scoring.formats.truth_arrays import with_truth
from trajmetrics.scoring.repeats import SCENE_ID, identities_of, new_rows, row_names
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Batch, Ledger, Source


def open_run(files: Sequence[Path], request: Request, benchmark: Benchmark, ledger: Ledger) -> Source:
    read = partial(_read, wanted_by(benchmark, request), request)
    # Matching with separate truth runs through the files in order, so they are one part.
    return Source([files] if request.truth else [[file] for file in files], read, "file")


def _read(wanted: Wanted, request: Request, files: Sequence[Path], ledger: Ledger) -> Iterator[Batch]:
    if request.truth is None:
        yield _batch(files[0], read_named(files[0], wanted, request), wanted)
    else:
        yield from (_batch(file, named, wanted) for file, named in with_truth(files, wanted, request, ledger))


def _batch(path: Path, named: Named, wanted: Wanted) -> Batch:
    inputs, ids = named
    truth = inputs[wanted.required[1]]
    if "gt_xyz" in inputs and truth.ndim < 3:  # one sample
        return Batch(path, inputs, ids)
    with naming(path):
        count = len(truth)
        # A file of one scene may name it once.
        ids |= {name: v.repeat(count) for name, v in ids.items() if SCENE_ID.fullmatch(name) and not v.ndim}
        scenes = _scenes(named, count, "scene_index" in wanted.optional)
        identities, rows = identities_of(inputs, ids, count) if count else None, np.arange(count)
        if identities is None:
            return Batch(path, inputs, ids, scenes, rows=rows)
        if scenes is None and "scene_index" not in inputs:
            scenes = np.array(row_names({name: v for name, v in ids.items() if v.shape[:1] == (count,)}, count))
        # A repeat within the file must go before it is measured, or it would weigh twice in its scene.
        if not (is_new := new_rows(identities, {})).all():
            warnings.warn(f"{path}: {(~is_new).sum()} row(s) repeat earlier ones, and count once.", stacklevel=1)
            rows, flags = rows[is_new], torch.from_numpy(is_new)
            inputs = {name: t[flags] if t.shape[:1] == (count,) else t for name, t in inputs.items()}
            ids = {name: v[rows] if v.shape[:1] == (count,) else v for name, v in ids.items()}
            scenes, identities = None if scenes is None else scenes[rows], [identities[row] for row in rows]
        return Batch(path, inputs, ids, scenes, identities, rows=rows)


def _scenes(named: Named, count: int, takes_index: bool) -> np.ndarray | None:
    """The scenes' ids. They replace `scene_index`, unless that only divides them further."""
    inputs, ids = named
    scenes = next((ids[name] for name in ids if SCENE_ID.fullmatch(name) and ids[name].shape == (count,)), None)
    if scenes is None or not takes_index:
        return scenes
    distinct, by_id = np.unique(scenes, return_inverse=True)
    if "scene_index" in inputs and inputs["scene_index"].shape == (count,):
        own = inputs["scene_index"].tolist()
        if len(set(zip(own, by_id.tolist()))) == len(set(own)) > len(distinct):
            return None
    inputs["scene_index"] = torch.from_numpy(by_id)
    return scenes
