"""Submissions to the nuScenes prediction challenge, and their truth in the dataset's tables."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trajmetrics.readers.archives import read_members
from trajmetrics.readers.errors import FileError, naming
from trajmetrics.readers.modes import Modes
from trajmetrics.readers.repeats import add_once

STEPS, MOST_MODES = 12, 25
SPLITS = ("val", "train", "train_val", "mini_val", "mini_train")
SPLIT_FILE = Path("maps", "prediction", "prediction_scenes.json")

# The numbers of the scenes, which only the devkit's source holds.
_LISTED = {
    "val": "3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630 632-638 770-771 775 "
    "777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 1059-1073",
    "mini_val": "103 916",
    "mini_train": "61 553 655 757 796 1077 1094 1100",
}
_LAST_OF_TRAIN_VAL = 300
_FUTURE_MICROSECONDS = 6_150_000
_INSTANCE = re.compile(rb'"instance_token"\s*:\s*"([^"]*)"')
_KEYS = ("instance", "sample", "prediction", "probabilities")


def read_submission(*paths: str | Path) -> dict[str, Modes]:
    """Paths `[K, 12, 2]` and their probabilities, by `<instance token>_<sample token>`. A file may be zipped."""
    found: dict[str, Modes] = {}
    for path in paths:
        for source, content in read_members(Path(path)):
            with naming(source):
                entries = _load(content, object_hook=_with_arrays)
                if not isinstance(entries, list):
                    raise ValueError("a submission to the nuScenes prediction challenge is a list of entries")
                for number, entry in enumerate(entries, 1):
                    if missing := [key for key in _KEYS if not isinstance(entry, dict) or key not in entry]:
                        raise ValueError(f"entry {number} has no {', '.join(missing)}")
                    token = f"{entry['instance']}_{entry['sample']}"
                    add_once(found, token, _modes(entry, token), f"entry {token}")
    return found


def read_split(root: str | Path, split: str = "val") -> dict[str, str]:
    """The name of the scene of each entry that the split requires."""
    if split not in SPLITS:
        raise ValueError(f"The split must be one of {', '.join(SPLITS)}; got {split!r}.")
    with naming(Path(root, SPLIT_FILE)):
        scenes = _load(Path(root, SPLIT_FILE).read_bytes())
        return {token: name for name, tokens in scenes.items() if _is_in(split, name) for token in tokens}


def find_tables(root: str | Path, split: str = "val") -> Path:
    """The folder of tables under the dataset's root."""
    versions = ("v1.0-mini", "v1.0-trainval") if split.startswith("mini") else ("v1.0-trainval", "v1.0-mini")
    for version in versions:
        if Path(root, version).is_dir():
            return Path(root, version)
    raise FileError(f"{root}: not the root of nuScenes, which holds the folder {versions[0]}")


def read_futures(tables: str | Path, tokens: Collection[str]) -> dict[str, np.ndarray]:
    """The next 6 s of each entry that has an annotation: `[12, 2]`, or fewer steps if the track ends."""
    with naming(Path(tables, "sample.json")):
        times = {row["token"]: row["timestamp"] for row in _load(Path(tables, "sample.json").read_bytes())}
    path, futures = Path(tables, "sample_annotation.json"), {}
    with naming(path):
        try:
            rows = {row["token"]: row for row in _annotations(path, {t.partition("_")[0].encode() for t in tokens})}
            for row in rows.values():
                if (token := f"{row['instance_token']}_{row['sample_token']}") in tokens:
                    end = times[row["sample_token"]] + _FUTURE_MICROSECONDS
                    points: list[list[float]] = []
                    while len(points) < STEPS and row["next"] and times[rows[row["next"]]["sample_token"]] < end:
                        row = rows[row["next"]]
                        points.append(row["translation"][:2])
                    futures[token] = np.array(points, float).reshape(-1, 2)
        except KeyError as error:
            raise ValueError(f"an annotation refers to {error}, which the tables lack") from error
    return futures


def _annotations(path: Path, instances: Collection[bytes]) -> Iterator[dict[str, Any]]:
    """The table is half a gigabyte of flat objects, so only those of the wanted instances are parsed."""
    with path.open("rb") as file:
        rest = b""
        while chunk := file.read(2**22):
            text = rest + chunk
            end = text.rfind(b"}") + 1
            for found in _INSTANCE.finditer(text, 0, end):
                if found[1] in instances:
                    yield _load(text[text.rfind(b"{", 0, found.start()) : text.find(b"}", found.end()) + 1])
            rest = text[end:]
            if len(rest) > 2**22:
                break
    if not re.fullmatch(rb"\s*\[?\s*\]\s*", rest):
        raise ValueError("truncated, or not a list of annotations")


def _load(content: bytes, **options: Any) -> Any:
    try:
        return json.loads(content, **options)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"truncated, or not JSON ({error})") from error


def _with_arrays(entry: dict[str, Any]) -> dict[str, Any]:
    """Converted as they are parsed, since lists of floats take eight times the memory."""
    for key in entry.keys() & _KEYS[2:]:
        try:
            entry[key] = np.array(entry[key], float)
        except (TypeError, ValueError) as error:
            token = f"{entry.get('instance')}_{entry.get('sample')}"
            raise ValueError(f"{key} of entry {token} is not a regular array of numbers") from error
    return entry


def _modes(entry: dict[str, Any], token: str) -> Modes:
    paths, probs = entry["prediction"], entry["probabilities"]
    if paths.shape[1:] != (STEPS, 2) or len(paths) > MOST_MODES:
        raise ValueError(f"entry {token} is {paths.shape}, not [K, {STEPS}, 2] with at most {MOST_MODES} modes")
    if probs.shape != paths.shape[:1]:
        raise ValueError(f"entry {token} has {len(paths)} modes, but its probabilities are {probs.shape}")
    return Modes(paths, probs)


def _is_in(split: str, scene: str) -> bool:
    number = int(scene.removeprefix("scene-"))
    if split not in _LISTED:
        return not _is_in("val", scene) and (number <= _LAST_OF_TRAIN_VAL) == (split == "train_val")
    spans = (span.split("-") for span in _LISTED[split].split())
    return any(int(span[0]) <= number <= int(span[-1]) for span in spans)
