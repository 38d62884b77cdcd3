"""Results as plain-text tables, and as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from trajmetrics._core.tally.keys import split_horizon
from trajmetrics.scoring.jobs import without_nan


def by_horizon(values: Mapping[str, float]) -> str:
    """One row for each metric and one column for each horizon, with the standard error where there is one."""
    rows: dict[str, dict[str | None, str]] = {}
    for key, value in values.items():
        if not key.endswith(("_sem", "_n")):
            name, seconds = split_horizon(key)
            error = f" +/- {values[key + '_sem']:.4f}" if key + "_sem" in values else ""
            rows.setdefault(name, {})[seconds] = f"{value:.4f}{error}"
    horizons = sorted({seconds for row in rows.values() for seconds in row if seconds is not None}, key=float)
    header = ["metric", *(f"{seconds} s" for seconds in horizons), "whole path"]
    return aligned([header, *([name, *(row.get(t, "-") for t in (*horizons, None))] for name, row in rows.items())])


def as_json(values: Mapping[str, float]) -> str:
    return json.dumps(without_nan(values), indent=2)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join(
        "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )
