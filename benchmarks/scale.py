"""How the time of an evaluation grows when one size is ten times the usual, and the extra memory that it then takes.

The job grows tenfold. With more agents in each scene the batch keeps its rows, so only the pairs of agents do.
"""

from functools import partial

import leaderboards
import navsim
import torch
from timing import arguments, best_times, extra_memory, print_header, print_row

import trajmetrics as tm

USUAL = {"B": 1024, "K": 6, "T": 60, "agents a scene": 8, "updates": 10}


def forecasts(size):
    scene_index = torch.arange(size["B"]) // size["agents a scene"]
    inputs = leaderboards.agents(size["B"], size["K"], size["T"])
    mask = torch.rand(size["B"], size["T"]) > 0.1
    return inputs | {"probs": inputs["probs"][scene_index], "scene_index": scene_index, "valid_mask": mask}


def waymo(size):
    return leaderboards.waymo_scenes(size["B"] // 64, slots=16 * size["agents a scene"])


def plans(size):
    scene = navsim.scenes(size["B"] // 256, objects=10 * size["agents a scene"])
    return {"plan": navsim.plans(scene, size["K"]), "scene": scene}


def evaluate(metric, inputs, updates):
    for _ in range(updates):
        metric.update(**inputs)
    metric.flush()


def main():
    args = arguments(__doc__)
    print_header("Class", *(f"10 x {name}" for name in USUAL))
    for cls, make, fixed in [
        (tm.DisplacementMetrics, forecasts, ["agents a scene"]),
        (tm.KDENLL, forecasts, ["agents a scene"]),
        (tm.AgentCollisionRate, forecasts, []),
        (tm.leaderboards.Argoverse, forecasts, ["agents a scene"]),
        (tm.leaderboards.ArgoverseMultiWorld, forecasts, []),
        (tm.leaderboards.WaymoMotion, waymo, ["K", "T"]),
        (tm.leaderboards.NavsimPDM, plans, ["T"]),
    ]:
        if args.only not in cls.__name__:
            continue

        def job(size, cls=cls, make=make):
            inputs = {name: value.to(args.device) for name, value in make(size).items()}
            return partial(evaluate, cls().to(args.device), inputs, size["updates"])

        def growth(name):
            larger = job(USUAL | {name: 10 * USUAL[name]})
            before, after = best_times(job(USUAL), larger, rounds=3)
            return f"{after / before:.1f}x, {extra_memory(larger, args.device) / 1e6:.0f} MB"

        print_row(f"`{cls.__name__}`", *("-" if name in fixed else growth(name) for name in USUAL))


if __name__ == "__main__":
    main()
