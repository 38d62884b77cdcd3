"""Scoring a vocabulary of plans in every scene, as training targets.

Each scene gets `<token>.npz`, which appears only when it is whole. So a run that was killed goes on from the files
that exist, and ranks need no more in common than the folder.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from trajmetrics.leaderboards.navsim.caches import MetricCaches, as_scene
from trajmetrics.leaderboards.navsim.checks import SECONDS, Weights, check_weights
from trajmetrics.leaderboards.navsim.scene import Scene
from trajmetrics.leaderboards.navsim.score import score_plans
from trajmetrics.readers.errors import naming
from trajmetrics.readers.navsim_cache import CachedScene
from trajmetrics.scoring.drafts import draft_of
from trajmetrics.scoring.navsim.bulk import in_batches, read_scenes, version_of
from trajmetrics.scoring.parallel import is_under_torchrun
from trajmetrics.scoring.request import usable_device
from trajmetrics.scoring.workers import further_processes

MANIFEST = "labels.json"
FORMAT = 1


class Labelled(NamedTuple):
    """The scenes that were labelled, those that were there already, why each of the others failed, and all."""

    new: int
    kept: int
    failed: dict[str, str]
    total: int = 0


def label_vocabulary(
    vocabulary: Path,
    truth: Path,
    out: Path,
    *,
    workers: int = 1,
    device: str = "cpu",
    weights: Weights = None,
    human_filter: bool = True,
    time_step: float | None = None,
) -> Labelled:
    """Store every key of `score_plans` as float32 `[K]` for each scene. Under torchrun, the ranks share them."""
    plans, time_step = _read_vocabulary(vocabulary, time_step)
    caches, target = MetricCaches(truth), usable_device(device)
    workers = further_processes(workers, len(caches))
    plans = plans if target.type == "mps" else plans.to(target)  # Apple's GPUs have no float64
    if odd := [token for token in caches.tokens if not re.fullmatch(r"\w[\w .-]*", token)]:
        raise ValueError(f"{truth}: the token {odd[0]!r} cannot name a file.")
    version = version_of(caches)
    options: dict[str, Any] = {"weights": check_weights(weights, version), "time_step": time_step}
    options |= {"human_filter": human_filter} if version == 2 else {}
    digest = hashlib.sha256(plans.cpu().numpy().tobytes()).hexdigest()
    _claim(out, {"format": FORMAT, "navsim": version, "plans": plans.shape[1], "vocabulary_sha256": digest, **options})

    is_shared = "RANK" in os.environ and "WORLD_SIZE" in os.environ
    share = caches.tokens[int(os.environ["RANK"]) :: int(os.environ["WORLD_SIZE"])] if is_shared else caches.tokens
    done = _label(share, partial(read_scenes, caches, version), plans, options, out, workers)
    return _of_all_ranks(done)._replace(total=len(caches))


def _label(share: list[str], read: Any, plans: Tensor, options: dict[str, Any], out: Path, workers: int) -> Labelled:
    present = set(os.listdir(out))
    todo = [token for token in share if f"{token}.npz" not in present]
    on_cpu, kept, score = plans.is_cpu, len(share) - len(todo), partial(_score, plans, options)
    all_failed: dict[str, str] = {}
    # On the CPU the workers score. For a GPU they only read, and this process scores.
    work: Any = partial(_read_and_score, read, score) if on_cpu else read
    size = max(1, min(32, (4096 if on_cpu else 2**17) // plans.shape[1], len(todo) // max(1, workers)))
    for batch, failed in in_batches(work, todo, size, workers if on_cpu else max(1, workers), kept):
        all_failed |= failed
        for token, labels in (batch if on_cpu else score(batch)).items():
            with draft_of(out / f"{token}.npz", only_writer=True) as draft, draft.open("wb") as file:
                np.savez(file, **labels)
    return Labelled(len(todo) - len(all_failed), kept, all_failed)


def _of_all_ranks(own: Labelled) -> Labelled:
    """Under torchrun, wait for the others: it ends them all as soon as one reports a scene that failed."""
    if not is_under_torchrun():
        return own
    dist.init_process_group("gloo", timeout=timedelta(days=7))
    ranks = [own] * dist.get_world_size()
    dist.all_gather_object(ranks, own)
    dist.destroy_process_group()
    failed = {token: reason for rank in ranks for token, reason in rank.failed.items()}
    return Labelled(sum(rank.new for rank in ranks), sum(rank.kept for rank in ranks), failed)


def _read_and_score(read: Any, score: Any, tokens: Sequence[str]) -> tuple[Any, dict[str, str]]:
    scenes, failed = read(tokens)
    return score(scenes), failed


def _score(plans: Tensor, options: dict[str, Any], scenes: dict[str, CachedScene]) -> dict[str, dict[str, np.ndarray]]:
    if not scenes:
        return {}
    values = score_plans(plans, Scene.stack([as_scene(scene) for scene in scenes.values()]), **options)
    arrays = {key: table.float().cpu().numpy() for key, table in values.items()}
    return {token: {key: table[row] for key, table in arrays.items()} for row, token in enumerate(scenes)}


def _read_vocabulary(path: Path, time_step: float | None) -> tuple[Tensor, float]:
    """Float64 `[1, K, n, 3]`, and the seconds between poses."""
    with naming(path):
        with path.open("rb") as file:
            plans = np.lib.format.read_array(file, allow_pickle=False)
        plans = plans[0] if plans.ndim == 4 and len(plans) == 1 else plans
        if plans.dtype.kind not in "fiu" or plans.ndim != 3 or plans.shape[-1] != 3 or not plans.size:
            raise ValueError(
                f"a vocabulary is numbers [K, poses, 3]: x, y and heading; got {plans.dtype} {plans.shape}"
            )
        time_step = {8: 0.5, 40: 0.1}.get(plans.shape[1]) if time_step is None else time_step
        if time_step is None or not abs(plans.shape[1] * time_step - SECONDS) < 1e-6:
            raise ValueError(
                f"its {plans.shape[1]} poses must end at 4 s and leave out the present: 8 at 0.5 s, 40 at 0.1 s, "
                "or another number with --time-step"
            )
        if not np.isfinite(plans).all():
            raise ValueError(f"plan {np.argwhere(~np.isfinite(plans))[0, 0]} is not finite")
    return torch.from_numpy(np.ascontiguousarray(plans, np.float64))[None], time_step


def _claim(out: Path, settings: dict[str, Any]) -> None:
    """Record how the folder's labels are made, or check that those in it were made alike."""
    with naming(out):
        out.mkdir(parents=True, exist_ok=True)
    labelled = next(out.glob("*.npz"), None)  # before the manifest is looked for: another rank writes that first
    if not (out / MANIFEST).exists():
        if labelled:
            raise ValueError(f"{out} holds {labelled.name} but no {MANIFEST}: name a new folder for the labels.")
        with draft_of(out / MANIFEST) as draft:
            draft.write_text(json.dumps(settings, indent=2), encoding="utf-8")
    with naming(out / MANIFEST):
        recorded = json.loads((out / MANIFEST).read_bytes())
        if changed := [name for name, value in settings.items() if recorded.get(name) != value]:
            raise ValueError(f"the labels here were made with another {', '.join(changed)}: name a new folder")
