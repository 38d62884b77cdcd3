"""The CSV that NAVSIM's own scorer writes."""

from __future__ import annotations

import csv
import math
from collections.abc import Collection, Mapping
from typing import TextIO

#: Why a scene is left out. The table lists it as not valid.
NO_PLAN, FAILED = "scenes without a plan", "scenes whose cache cannot be scored"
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


def write_result_table(
    file: TextIO, scores: Mapping[str, Mapping[str, float]], means: Mapping[str, float], left_out: Collection[str]
) -> None:
    """NAVSIM's CSV, from each token's scores and their means. Scenes that were `left_out` are there as not valid."""
    columns, last_token = (COLUMNS[1], "average") if "pdms" in means else (COLUMNS[2], "average_all_frames")
    everything: dict[str, Mapping[str, float]] = {**{token: {} for token in left_out}, **scores}
    rows = [(token, not math.isnan(row.get("nc", math.nan)), row) for token, row in sorted(everything.items())]
    rows.append((last_token, all(valid for _, valid, _ in rows), means))
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["", "token", "valid", *columns.values()])
    for number, (token, valid, row) in enumerate(rows):
        cells = ["" if math.isnan(row.get(key, math.nan)) else row[key] for key in columns]
        writer.writerow([number, token if token[:1].isalnum() else f"'{token}", valid, *cells])  # never a formula
