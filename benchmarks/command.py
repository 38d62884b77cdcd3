"""The commands on 200,000 agents (K = 6, T = 60), beside starting Python, importing torchmetrics and reading the files.

Unix only. It writes 1.4 GB to a temporary folder.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import arguments, print_header, print_row

SHARDS, AGENTS = 10, 20_000
READ = "import sys, numpy, torchmetrics\nfor path in sys.argv[1:]: dict(numpy.load(path))"
PEAK = "import os, subprocess, sys; print(os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[2].ru_maxrss)"


def measure(*command):
    """Seconds, and peak resident megabytes. A small parent, since the peak includes the parent's at the fork."""
    start = time.perf_counter()
    python = [sys.executable, "-c", PEAK, sys.executable, *map(str, command)]
    done = subprocess.run(python, capture_output=True, text=True)
    assert not done.stderr, done.stderr
    return time.perf_counter() - start, int(done.stdout.split()[-1]) / (2**20 if sys.platform == "darwin" else 2**10)


def write_runs(folder):
    random = np.random.default_rng(0)
    for shard in range(SHARDS):
        truth = {"gt_xyz": random.random((AGENTS, 60, 2), "float32"), "valid_mask": random.random((AGENTS, 60)) > 0.1}
        for run in "ab":
            (folder / run).mkdir(exist_ok=True)
            pred, probs = random.random((AGENTS, 6, 60, 2), "float32"), random.random((AGENTS, 6), "float32")
            np.savez(folder / run / f"{shard}.npz", pred_xyz=pred, probs=probs, **truth)
    return sorted(folder.glob("a/*")), sorted(folder.glob("b/*"))


def main():
    args = arguments(__doc__)
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    print_header("Command", "reading alone, s", "ours, s", "ratio", "goal", "reading alone, MB", "ours, MB")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        a, b = write_runs(folder)
        for label, command, files, goal in [
            ("score", ["score", *a], a, "1.5x"),
            ("score --benchmark argoverse", ["score", *a, "--benchmark", "argoverse"], a, "1.5x"),
            ("score, one shard", ["score", a[0]], a[:1], "-"),
            ("score --per-sample", ["score", *a, "--per-sample", folder / "out.csv"], a, "-"),
            ("compare", ["compare", folder / "a", folder / "b"], a + b, "-"),
        ]:
            if args.only in label:
                commands = ("-c", READ, *files), ("-m", "trajmetrics", *command, "--device", args.device)
                laps = [[measure(*one) for one in commands] for _ in range(3)]
                (floor, floor_mb), (ours, ours_mb) = map(min, zip(*laps))
                print_row(
                    label, f"{floor:.1f}", f"{ours:.1f}", f"{ours / floor:.2f}x", goal, int(floor_mb), int(ours_mb)
                )


if __name__ == "__main__":
    main()
