"""Scoring a submission file against the caches, and NAVSIM's own table of the result."""

from __future__ import annotations

import csv
import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple, TextIO

import torch
from torch import Tensor

from trajmetrics.leaderboards.navsim import rollout
from trajmetrics.leaderboards.navsim.bulk import describe_failures, in_batches, read_scenes, version_of
from trajmetrics.leaderboards.navsim.caches import MetricCaches, as_scene
from trajmetrics.leaderboards.navsim.checks import SECONDS, Weights, check_weights
from trajmetrics.leaderboards.navsim.comfort import FRAME_STEPS, STEP_US, extended_comfort
from trajmetrics.leaderboards.navsim.scene import Scene
from trajmetrics.leaderboards.navsim.score import KEYS, has_frame, score_plans, simulate_plans, total
from trajmetrics.readers.errors import listed
from trajmetrics.readers.navsim_submission import read_submission

COLUMNS = {
    1: {
        "nc": "no_at_fault_collisions",
        "dac": "drivable_area_compliance",
        "ep": "ego_progress",
        "ttc": "time_to_collision_within_bound",
        "comfort": "comfort",
        "ddc": "driving_direction_compliance",
        "pdms": "score",
    },
    2: {
        "nc": "no_at_fault_collisions",
        "dac": "drivable_area_compliance",
        "ddc": "driving_direction_compliance",
        "tlc": "traffic_light_compliance",
        "ep": "ego_progress",
        "ttc": "time_to_collision_within_bound",
        "lk": "lane_keeping",
        "hc": "history_comfort",
        "ec": "two_frame_extended_comfort",
        "epdms": "score",
    },
}


class SubmissionScores(NamedTuple):
    """The scores of a submission's N scenes.

    Attributes:
        version: NAVSIM's: 1 or 2.
        tokens: Of the scenes that were scored.
        values: `[N, keys]`, in the order of `KEYS[version]`.
        exists: Like `values`; false for the `ec` of a scene without a previous frame.
        missing: Scenes without a plan.
        extra: Plans without a scene.
        failed: Why each of the other scenes could not be scored.
    """

    version: int
    tokens: list[str]
    values: Tensor
    exists: Tensor
    missing: list[str]
    extra: list[str]
    failed: dict[str, str]

    def means(self) -> dict[str, float]:
        """Each key's mean over the scenes that have it."""
        columns = zip(KEYS[self.version], self.values.t(), self.exists.t())
        return {key: values[exists].mean().item() for key, values, exists in columns if exists.any()}

    def write_navsim_csv(self, file: TextIO) -> None:
        """NAVSIM's result table. Scenes that failed or have no plan are in it as not valid."""
        columns, writer = COLUMNS[self.version], csv.writer(file, lineterminator="\n")
        rows = {token: dict(zip(KEYS[self.version], row)) for token, row in zip(self.tokens, self.values.tolist())}
        rows |= {token: {} for token in (*self.missing, *self.failed)}
        valid = {token: not math.isnan(row.get("nc", math.nan)) for token, row in rows.items()}
        last = ("average" if self.version == 1 else "average_all_frames", all(valid.values()), self.means())
        writer.writerow(["", "token", "valid", *columns.values()])
        for number, (token, is_valid, row) in enumerate([*((t, valid[t], rows[t]) for t in sorted(rows)), last]):
            cells = ["" if math.isnan(row.get(key, math.nan)) else row[key] for key in columns]
            writer.writerow([number, token if token[:1].isalnum() else f"'{token}", is_valid, *cells])


def score_submission(
    submission: Path,
    truth: Path,
    *,
    allow_missing: bool = False,
    weights: Weights = None,
    human_filter: bool = True,
    workers: int = 0,
) -> SubmissionScores:
    """Score each plan by the rules of the caches' version. In v2, `ec` compares it with the plan 0.5 s earlier."""
    plans, caches = read_submission(submission), MetricCaches(truth)
    missing = [token for token in caches.tokens if token not in plans]
    extra = [token for token in plans if token not in caches]
    tokens = [token for token in caches.tokens if token in plans]
    if not tokens:
        raise ValueError(f"{submission} and {truth} have no token in common.")
    if (missing or extra) and not allow_missing:
        faults = [f"has no plan for {len(missing):,} of the scenes in {truth} ({listed(missing)})"] if missing else []
        faults += [f"has {len(extra):,} plans whose scenes {truth} lacks ({listed(extra)})"] if extra else []
        raise ValueError(f"{submission} {' and '.join(faults)}. --allow-missing scores the rest.")
    version = version_of(caches)
    weights = check_weights(weights, version)

    moments: dict[str, tuple[str, int]] = {}
    all_failed: dict[str, str] = {}
    batches, states = [], []
    for read, failed in in_batches(partial(read_scenes, caches, version), tokens, 64, workers):
        if failed and not allow_missing:
            raise ValueError(f"{describe_failures(failed)} --allow-missing scores the rest.")
        all_failed |= failed
        if read:
            scene = Scene.stack([as_scene(cached) for cached in read.values()])
            plan = torch.stack([_at_10_hz(torch.tensor(plans[token], device="cpu")) for token in read])
            batches.append(score_plans(plan, scene, human_filter=human_filter, weights=weights, time_step=rollout.DT))
            states += [simulate_plans(plan, scene, time_step=rollout.DT)] if version == 2 else []
            moments |= {token: (cached.log, cached.time_us) for token, cached in read.items()}
    if not moments:
        raise ValueError(describe_failures(all_failed))

    scores = {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}
    exists = torch.ones(len(moments), len(KEYS[version]), dtype=torch.bool, device="cpu")
    if version == 2:
        now = torch.cat(states)
        previous = _previous_states(now, moments)
        scores["ec"] = extended_comfort(*(values.permute(2, 1, 0).unsqueeze(-1) for values in (now, previous)))[:, 0]
        scores["epdms"], exists[:, -1] = total(scores, weights, version, previous), has_frame(previous)
    values = torch.stack([scores[key] for key in KEYS[version]], 1)
    return SubmissionScores(version, list(moments), values, exists, missing, extra, all_failed)


def _at_10_hz(poses: Tensor) -> Tensor:
    """Each plan of a submission has a rate of its own."""
    return rollout.resample(poses, SECONDS / len(poses))[:, 1:].t()


def _previous_states(states: Tensor, moments: Mapping[str, tuple[str, int]]) -> Tensor:
    """For each scene, the states of the one that its log has 0.5 s earlier, give or take half a step; else NaN."""
    previous = torch.full_like(states, torch.nan)
    ordered = sorted((log, time, row) for row, (log, time) in enumerate(moments.values()))
    for (earlier_log, earlier_time, earlier), (log, time, row) in zip(ordered, ordered[1:]):
        if log == earlier_log and abs(time - earlier_time - FRAME_STEPS * STEP_US) <= STEP_US // 2:
            previous[row] = states[earlier]
    return previous
