"""The bytes and the time of one compute on several gloo ranks of this machine, after 20,000 agents in all."""

import tempfile
import time
from pathlib import Path

import leaderboards
import torch
import torch.distributed as dist
import usual
from timing import arguments, milliseconds, print_header, print_row

import trajmetrics as tm

AGENTS, HORIZONS = 20_000, (5, 10, 30, 50)


def median_seconds(metric):
    laps = []
    for _ in range(31):
        dist.barrier()
        start = time.perf_counter()
        metric.compute()
        laps.append(time.perf_counter() - start)
    return sorted(laps)[len(laps) // 2]


def state_bytes(metric):
    states = metric.metric_state.values()
    return sum(part.nbytes for state in states for part in (state if isinstance(state, list) else [state]))


def run(rank, ranks, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store, rank=rank, world_size=ranks)
    inputs = leaderboards.agents(AGENTS // ranks, 6, 60)
    baseline = usual.Usual(usual.ade, usual.fde, usual.min_ade, usual.min_fde, horizons=HORIZONS)
    baseline.compute_with_cache = False
    baseline.update(inputs["pred_xyz"][:, None], inputs["gt_xyz"])
    ours, waymo = tm.DisplacementMetrics(), tm.leaderboards.WaymoMotion()
    ours.update(**inputs)
    waymo.update(**leaderboards.waymo_scenes(AGENTS // ranks // 8, slots=24))
    cells = [f"{state_bytes(m):,} B, {milliseconds(median_seconds(m))} ms" for m in (baseline, ours, waymo)]
    if rank == 0:
        print_row(ranks, *cells)
    dist.destroy_process_group()


def main():
    if (args := arguments(__doc__)).device.type != "cpu" or args.threads != 1:
        raise SystemExit("This benchmark runs gloo on the CPU, with one thread for each rank.")
    print_header("Ranks", "usual sums and count", "`DisplacementMetrics`", "`WaymoMotion`")
    for ranks in (2, 4, 8):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(run, (ranks, Path(folder, "store").as_uri()), ranks)


if __name__ == "__main__":
    main()
