"""The one table of benchmarks, and of the formats that each is scored from.

A new format is a module in `formats/` with an `open_run`, and a row here.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from trajmetrics.leaderboards import Argoverse, ArgoverseMultiWorld, EthUcy, NavsimPDM, NuScenes, WaymoE2E, WaymoMotion
from trajmetrics.leaderboards.navsim import NavsimEPDMS, Scene
from trajmetrics.metrics.displacement import DisplacementMetrics
from trajmetrics.metrics.judge import LingoVerdicts
from trajmetrics.readers.arrays import SUFFIXES as ARRAY_SUFFIXES
from trajmetrics.readers.waymo_kinds import is_end_to_end
from trajmetrics.scoring.benchmarks import METRIC_OPTIONS, Benchmark
from trajmetrics.scoring.probe import Probe
from trajmetrics.scoring.request import Request
from trajmetrics.scoring.sources import Ledger, Source

_WAYMO_OP = (
    "prediction_trajectory",
    "prediction_score",
    "ground_truth_trajectory",
    "ground_truth_is_valid",
    "prediction_ground_truth_indices",
    "prediction_ground_truth_indices_mask",
    "object_type",
)
BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        Benchmark(None, DisplacementMetrics, options=METRIC_OPTIONS),
        Benchmark("argoverse", Argoverse, options=("k",), steps=(30, 60)),
        Benchmark("argoverse-multiworld", ArgoverseMultiWorld, options=("k",), steps=(60,), whole_scenes=True),
        Benchmark("nuscenes", NuScenes, options=("k",), steps=(12,)),
        Benchmark("ethucy", EthUcy, steps=range(1, 13), whole_scenes=True),
        Benchmark("waymo", WaymoMotion, _WAYMO_OP, ()),
        Benchmark("waymo-e2e", WaymoE2E),
        Benchmark("lingoqa", LingoVerdicts),
        Benchmark("navsim", NavsimPDM, ("plan",), (), options=("time_step",), bundle=Scene),
        Benchmark("navsim-v2", NavsimEPDMS, ("plan",), ("previous_states",), options=("time_step",), bundle=Scene),
    )
}


class Format(NamedTuple):
    """One kind of file of predictions.

    Attributes:
        name: For messages.
        module: In `formats/`. It is imported on use, since it may need an extra.
        suffixes: By these its files are found in a folder, and recognised if their content says nothing.
        benchmarks: Those that it can be scored by. The first is implied.
        truth: What `--truth` must name; None if the files may carry their own.
        options: Which of `subsets`, `rename`, `split` and `model` it takes.
        has_content: Whether a file's content is of this format.
    """

    name: str
    module: str
    suffixes: tuple[str, ...]
    benchmarks: tuple[str | None, ...]
    truth: str | None
    options: tuple[str, ...] = ()
    has_content: Callable[[Probe], bool] = lambda probe: False

    def open(self, files: Sequence[Path], request: Request, benchmark: Benchmark, ledger: Ledger) -> Source:
        module = importlib.import_module(f"trajmetrics.scoring.formats.{self.module}")
        return module.open_run(files, request, benchmark, ledger)


#: The first row whose content fits a file is taken, so a special case goes above the general one.
FORMATS = (
    Format(
        "a file of arrays",
        "arrays",
        ARRAY_SUFFIXES,
        (None, "argoverse", "argoverse-multiworld", "nuscenes", "ethucy", "waymo", "navsim", "navsim-v2"),
        truth=None,
        options=("subsets", "rename"),
        has_content=lambda probe: probe.suffix in ARRAY_SUFFIXES,
    ),
    Format(
        "a table of LingoQA answers",
        "lingoqa",
        (),
        ("lingoqa",),
        truth="the parquet file of references",
        options=("model",),
        has_content=lambda probe: probe.benchmark == "lingoqa" or probe.mentions(b"question_id", b"answer", within=200),
    ),
    Format(
        "an Argoverse 2 submission",
        "argoverse2",
        (),
        ("argoverse", "argoverse-multiworld"),
        truth="the folder of scenarios (--scenarios is the same option)",
        has_content=lambda probe: b"predicted_trajectory_x" in probe.parquet_footer,
    ),
    Format(
        "a table of points",
        "points",
        (".parquet", ".csv", ".tsv", ".txt"),
        (None, "argoverse", "argoverse-multiworld", "nuscenes", "ethucy"),
        truth="a table of the true points, or an ETH/UCY text file",
        options=("rename",),
        has_content=lambda probe: probe.head.startswith(b"PAR1") or probe.suffix in (".csv", ".tsv", ".txt"),
    ),
    Format(
        "an Argoverse 1 submission",
        "argoverse1",
        (".h5", ".hdf5"),
        ("argoverse",),
        truth="the folder of sequences",
        has_content=lambda probe: probe.head.startswith(b"\x89HDF"),
    ),
    Format(
        "a NAVSIM submission",
        "navsim",
        (),
        ("navsim",),
        truth="the folder of metric caches, or a pack",
        has_content=lambda probe: (
            probe.head.startswith(b"\x80") and probe.mentions(b"predictions") and not probe.mentions(b"pred_trajs")
        ),
    ),
    Format(
        "MTR's result.pkl",
        "mtr",
        (".pkl", ".pickle"),
        ("waymo",),
        truth=None,
        has_content=lambda probe: probe.head.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")),
    ),
    Format(
        "a nuScenes submission",
        "nuscenes",
        (".json", ".zip"),
        ("nuscenes",),
        truth="the dataset's root",
        options=("split",),
        has_content=lambda probe: probe.is_json_list,
    ),
    Format(
        "a Waymo end-to-end submission",
        "waymo_e2e",
        (),
        ("waymo-e2e",),
        truth="the shards of frames, or their folder",
        has_content=lambda probe: is_end_to_end(probe.first_member),
    ),
    Format(
        "a Waymo motion submission",
        "waymo",
        (".binproto", ".bin", ".pb", ".tar", ".gz", ".tgz"),
        ("waymo",),
        truth="the Scenario shards, or their folder",
        has_content=lambda probe: probe.first_member.startswith(b"\n") and probe.suffix != ".json",
    ),
)
