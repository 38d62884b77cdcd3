"""Score two baselines on simulated junction scenes."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist

from trajmetrics import DisplacementMetrics
from trajmetrics._core.inputs.options import check_count
from trajmetrics.baselines import constant_velocity
from trajmetrics.cli.table import by_horizon
from trajmetrics.distributed import EvalSampler
from trajmetrics.synthetic import FUTURE_STEPS, TIME_STEP, junction_scenes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--processes", type=int, default=1, help="share the scenes among this many ranks")
    parser.add_argument("--scenes", type=int, default=1001, help="how many scenes to simulate (default: 1001)")


def run(args: argparse.Namespace) -> None:
    scenes, processes = check_count("--scenes", args.scenes), check_count("--processes", args.processes)
    if processes == 1:
        print(_report(scenes))
        return
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_run_rank, (processes, Path(folder, "store").as_uri(), scenes), processes)


def _run_rank(rank: int, processes: int, store: str, scenes: int) -> None:
    dist.init_process_group("gloo", store, rank=rank, world_size=processes)
    report = _report(scenes)
    if rank == 0:
        print(report, flush=True)
    dist.destroy_process_group()


def _report(scenes: int) -> str:
    history, future, valid_mask, _ = junction_scenes(scenes)
    generator = torch.Generator().manual_seed(0)
    baselines = {
        "Constant velocity": constant_velocity(history, FUTURE_STEPS),
        "Constant velocity, 6 sampled headings": constant_velocity(history, FUTURE_STEPS, 6, generator=generator),
    }
    sections = [f"{scenes} simulated junction scenes; errors in metres"]
    for name, prediction in baselines.items():
        metric = DisplacementMetrics(timestep_horizons=(10, 30, 50), time_step=TIME_STEP)
        for batch in torch.utils.data.BatchSampler(EvalSampler(future), batch_size=64, drop_last=False):
            metric.update(prediction[batch], future[batch], valid_mask[batch])
        sections.append(f"{name}\n{by_horizon({key: value.item() for key, value in metric.compute().items()})}")
    return "\n\n".join(sections)
