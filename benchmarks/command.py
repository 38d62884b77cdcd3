"""The commands on arrays (K = 6, T = 60), beside starting Python, importing torchmetrics and reading the files.

Times are CPU seconds of the whole process. Unix only. It writes 1.5 GB to a temporary folder.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from processes import measure
from timing import arguments, print_header, print_row

SHARDS, AGENTS, SUBSETS = 10, 20_000, 50
READ = "import sys, numpy, torchmetrics\nfor path in sys.argv[1:]: dict(numpy.load(path))"


def write_runs(folder, shards, agents, **extras):
    random = np.random.default_rng(0)
    for shard in range(shards):
        truth = {"gt_xyz": random.random((agents, 60, 2), "float32"), "valid_mask": random.random((agents, 60)) > 0.1}
        for run in "ab":
            (folder / run).mkdir(parents=True, exist_ok=True)
            pred, probs = random.random((agents, 6, 60, 2), "float32"), random.random((agents, 6), "float32")
            np.savez(folder / run / f"{shard}.npz", pred_xyz=pred, probs=probs, **truth, **extras)
    return sorted(folder.glob("a/*")), sorted(folder.glob("b/*"))


def main():
    args = arguments(__doc__, laps={"type": int, "default": 2})
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    print_header("Command", "reading alone, s", "ours, s", "ratio", "reading alone, MB", "ours, MB", "goal")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        a, b = write_runs(folder, SHARDS, AGENTS)
        (c,), (d,) = write_runs(folder / "subsets", 1, 10_000, subset=np.random.rand(10_000, SUBSETS) < 0.3)
        (named,), _ = write_runs(folder / "ids", 1, AGENTS, id=np.arange(AGENTS))
        subsets, over = ",".join(f"s{i}" for i in range(SUBSETS)), "3 s and 300 MB more"
        for label, command, files, goal in [
            ("score, 200,000 agents", ["score", *a], a, "1.5x"),
            ("score --benchmark argoverse", ["score", *a, "--benchmark", "argoverse"], a, "1.5x"),
            ("score, 20,000 agents", ["score", a[0]], a[:1], "-"),
            ("score, 20,000 agents with ids", ["score", named], [named], "-"),
            ("score --per-sample", ["score", *a, "--per-sample", folder / "out.csv"], a, "-"),
            ("compare, 200,000 agents", ["compare", folder / "a", folder / "b"], a + b, over),
            ("compare, 10,000 rows in 50 subsets", ["compare", c, d, "--subsets", subsets], [c, d], over),
        ]:
            if args.only in label:
                commands = ("-c", READ, *files), ("-m", "trajmetrics", *command, "--device", args.device)
                laps = [[measure(*one)[1:] for one in commands] for _ in range(args.laps)]
                (floor, floor_mb), (ours, ours_mb) = map(min, zip(*laps))
                print_row(
                    label, f"{floor:.1f}", f"{ours:.1f}", f"{ours / floor:.2f}x", int(floor_mb), int(ours_mb), goal
                )


if __name__ == "__main__":
    main()
