"""Ground truth in arrays of its own, matched with the predictions by their shared ids, or else by position."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import torch

from trajmetrics.readers.arrays import SUFFIXES
from trajmetrics.readers.errors import FileError, naming
from trajmetrics.readers.folders import files_at
from trajmetrics.scoring.formats.named_arrays import Named, Wanted, read_named
from trajmetrics.scoring.repeats import SCENE_ID, identities_of, new_rows, row_names
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Ledger

_PREDICTED = ("pred_xyz", "probs", "logits", "prediction_trajectory", "prediction_score", "plan")


def with_truth(files: Sequence[Path], wanted: Wanted, request: Request, ledger: Ledger) -> Iterator[tuple[Path, Named]]:
    """Each file's arrays, joined by the rows of the truth that they predict."""
    truth = _read_truth(wanted, request)
    rest = Wanted(*([name for name in names if name not in truth.inputs or name == "valid_mask"] for names in wanted))
    count = len(next(iter(truth.inputs.values())))
    matcher = None
    for file in files:
        own = read_named(file, rest, request, None if "valid_mask" in truth.inputs else truth.inputs.get("gt_xyz"))
        with naming(file):
            rows = len(own.inputs[wanted.required[0]])
            own.ids.update({name: v.repeat(rows) for name, v in own.ids.items() if not v.ndim and name in truth.ids})
            shared = {name: ids for name, ids in own.ids.items() if ids.shape[:1] == (rows,) and name in truth.ids}
            if not shared:
                _check_same_order(own, truth)
            matcher = matcher or _Matcher(truth, list(shared), count)
            if sorted(shared) != matcher.names:
                raise ValueError(f"it and {files[0]} do not have the same ids")
            found = matcher.rows_of(shared, rows, ledger)
            kept, source = np.flatnonzero(found >= 0), found[found >= 0]
            inputs = {name: t[kept] if len(kept) < rows == len(t) else t for name, t in own.inputs.items()}
            ids = {name: v[kept] if v.shape[:1] == (rows,) else v for name, v in own.ids.items()}
            matched = {name: tensor[source] for name, tensor in truth.inputs.items()}
            masks = [part["valid_mask"].bool() for part in (inputs, matched) if "valid_mask" in part]
            if len(masks) == 2 and not torch.equal(*masks):
                raise ValueError(f"its valid_mask differs from that of {request.truth}; keep the mask in one of them")
        yield file, Named(inputs | matched, ids | {name: v[source] for name, v in truth.ids.items() if name not in ids})
    assert matcher is not None
    matcher.finish(ledger, request.truth)


def _read_truth(wanted: Wanted, request: Request) -> Named:
    files = files_at(request.truth, f".*({'|'.join(map(re.escape, SUFFIXES))})", ".npz or .pt file")
    if files[0].suffix.lower() not in SUFFIXES:
        raise FileError(f"{files[0]}: the truth of arrays is an .npz or .pt file too")
    names = [name for name in wanted.required + wanted.optional if name not in _PREDICTED]
    parts = [read_named(file, Wanted(names[:1], names[1:]), request) for file in files]
    with naming(request.truth):
        scenes = 0
        for file, (inputs, ids) in zip(files, parts):
            if differing := {*inputs, *ids} ^ {*parts[0].inputs, *parts[0].ids}:
                raise ValueError(f"only one of {files[0]} and {file} has {', '.join(sorted(differing))}")
            rows = len(inputs[names[0]])
            if uneven := [name for name, tensor in inputs.items() if tensor.shape[:1] != (rows,)]:
                raise ValueError(f"{uneven[0]} does not have the {rows} rows of {names[0]}")
            ids |= {name: values.repeat(rows) for name, values in ids.items() if not values.ndim}
            if "scene_index" in inputs and rows:  # each file counts its own scenes
                inputs["scene_index"] = inputs["scene_index"] + scenes
                scenes = int(inputs["scene_index"].max()) + 1
        inputs = {name: torch.cat([part.inputs[name] for part in parts]) for name in parts[0].inputs}
        ids = {name: np.concatenate([part.ids[name] for part in parts]) for name in parts[0].ids}
        if "scene_index" in inputs and not any(map(SCENE_ID.fullmatch, ids)):
            ids["scene_id"] = inputs["scene_index"].numpy()  # so that a scene cut by the shards is noticed
        return Named(inputs, {name: values for name, values in ids.items() if len(values) == len(inputs[names[0]])})


def _check_same_order(own: Named, truth: Named) -> None:
    """Rows without shared ids pair up by position, which ids under two names may show to be wrong."""
    for (name, ids), (true_name, true_ids) in product(own.ids.items(), truth.ids.items()):
        if ids.ndim == true_ids.ndim == 1:
            first, second = ids.tolist(), true_ids.tolist()
            if first != second and len(first) == len(set(first)) == len(second) and set(first) == set(second):
                raise ValueError(
                    f"its {name} is the truth's {true_name} in another order; --rename {name}={true_name} matches them"
                )


class _Matcher:
    """Where the shared ids do not tell rows apart, or there are none, the rows that have them pair up in order."""

    def __init__(self, truth: Named, names: Sequence[str], count: int) -> None:
        self.names, self.taken = sorted(names), Counter[str]()
        ids = {name: truth.ids[name] for name in names}
        identities = identities_of(truth.inputs, truth.ids, count) if names and count else None
        is_new = np.ones(count, bool) if identities is None else new_rows(identities, {})
        self.rows: dict[str, list[int]] = {}
        for row, name in enumerate(row_names(ids, count) if names else [""] * count):
            if is_new[row]:
                self.rows.setdefault(name, []).append(row)

    def rows_of(self, ids: dict[str, np.ndarray], count: int, ledger: Ledger) -> np.ndarray:
        """The row of the truth for each predicted row, or -1."""
        found, unknown = np.full(count, -1), []
        for row, name in enumerate(row_names(ids, count) if ids else [""] * count):
            if rows := self.rows.get(name):
                found[row] = rows[self.taken[name] % len(rows)]
                self.taken[name] += 1
            else:
                unknown.append(f"({name})")
        ledger.unmatched("predicted samples that the truth lacks", unknown)
        ledger.check()
        return found

    def finish(self, ledger: Ledger, path: Path) -> None:
        for name, rows in self.rows.items():
            if self.taken[name] % len(rows) if name else self.taken[name] != len(rows):
                where = f" with {name}" if name else ", and no ids that both have"
                raise FileError(f"{ledger.path}: there are {self.taken[name]} rows, but {path} has {len(rows)}{where}")
        ledger.unmatched(
            "samples of the truth without a prediction", [f"({n})" for n in self.rows if not self.taken[n]]
        )
