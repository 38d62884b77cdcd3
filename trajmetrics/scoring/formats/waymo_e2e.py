"""A Waymo end-to-end submission against shards of frames."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from trajmetrics.readers.errors import naming
from trajmetrics.readers.folders import TFRECORD_SHARD, files_at
from trajmetrics.readers.repeats import add_once
from trajmetrics.readers.waymo_e2e import CLUSTER_FILE, read_clusters, read_frames, read_submission, sequence_of
from trajmetrics.scoring.benchmarks import Benchmark
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Batch, Ledger, Source


def open_run(files: Sequence[Path], request: Request, benchmark: Benchmark, ledger: Ledger) -> Source:
    shards = files_at(request.truth, TFRECORD_SHARD, "TFRecord shard of Waymo's E2EDFrame records")
    predictions: dict[str, np.ndarray] = {}
    for file in files:
        with naming(file):
            names, paths = read_submission(file)
            for name, path in zip(names, paths.numpy()):
                add_once(predictions, name, path, f"frame {name}")
    clusters = _clusters_beside(request.truth, shards)
    defaults = {"subsets": sorted(set(clusters.values())), "cluster_mean": True} if clusters else {}
    return Source(shards, partial(_read_shard, predictions, clusters), "shard", list(predictions), defaults=defaults)


def _clusters_beside(truth: Path, shards: Sequence[Path]) -> dict[str, str]:
    clusters: dict[str, str] = {}
    for folder in dict.fromkeys([truth, *(shard.parent for shard in shards)]):
        if (path := folder / CLUSTER_FILE).is_file():
            with naming(path):
                for sequence, cluster in read_clusters(path).items():
                    add_once(clusters, sequence, cluster, f"sequence {sequence}")
    return clusters


def _read_shard(
    predictions: Mapping[str, np.ndarray], clusters: Mapping[str, str], shard: Path, ledger: Ledger
) -> Iterator[Batch]:
    frames = read_frames(shard)
    ledger.found |= predictions.keys() & {*frames.names, *frames.unrated}
    missing = {name for name in frames.names if name not in predictions}
    unclustered = {name for name in frames.names if clusters and sequence_of(name) not in clusters}
    ledger.unmatched("rated frames without a prediction", missing)
    ledger.unmatched(f"rated frames whose sequence is not in {CLUSTER_FILE}", unclustered)
    rows = [row for row, name in enumerate(frames.names) if name not in missing and name not in unclustered]
    if not rows:
        return
    names = np.array(frames.names)[rows]
    ratings = {key: values.numpy()[rows] for key, values in frames.ratings.items()}
    truths = [zlib.crc32(b"".join(part.tobytes() for part in parts)) for parts in zip(*ratings.values())]
    inputs, ids = {"pred_xyz": np.stack([predictions[name] for name in names]), **ratings}, {"frame_name": names}
    if clusters:
        ids["cluster"] = np.array([clusters[sequence_of(name)] for name in names])
        inputs["subset"] = np.searchsorted(sorted(set(clusters.values())), ids["cluster"])
    identities = [(f"the rated frame {name}", truth) for name, truth in zip(names, truths)]
    yield Batch(ledger.path, inputs, ids, names, identities, truths=np.array(truths, np.int64))
