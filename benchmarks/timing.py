"""Side-by-side timing, shared by the benchmarks."""

import argparse
import platform
import time
from itertools import accumulate
from pathlib import Path

import torch


def arguments(description, **options):
    """Parse ``--device``, ``--threads``, ``--only`` and any ``options``, and print the hardware."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu", type=torch.device)
    parser.add_argument("--threads", default=1, type=int)
    parser.add_argument("--only", default="", help="run the rows whose name contains this text")
    for name, settings in options.items():
        parser.add_argument("--" + name.replace("_", "-"), **settings)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    print(f"{hardware(args.device)}, {args.threads} thread(s), torch {torch.__version__}\n")
    return args


def hardware(device):
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.processor())


def best_times(*functions, rounds=7, seconds=0.03):
    """The best seconds per call of each function. They take turns, so that noise meets all alike."""
    calls = [max(1, int(seconds / min(_time(function, 1), _time(function, 1)))) for function in functions]
    laps = [[_time(function, n) for function, n in zip(functions, calls)] for _ in range(rounds)]
    return [min(times) for times in zip(*laps)]


def _time(function, calls):
    _wait()
    start = time.perf_counter()
    for _ in range(calls):
        function()
    _wait()
    return (time.perf_counter() - start) / calls


def _wait():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def epoch(metric, batches, **keywords):
    for batch in batches:
        metric.update(*batch, **keywords)
    metric.compute()
    metric.reset()


def extra_memory(function, device):
    """The most bytes that tensors made by one call hold at once."""
    with torch.profiler.profile(profile_memory=True) as profile:
        function()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.device_type().name.lower() == device.type)
    return max(accumulate((change for _, change in changes), initial=0))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print_row(*cells)
    print("|" + "---|" * len(cells))


def milliseconds(seconds):
    return f"{seconds * 1e3:.3g}" if seconds < 1 else f"{seconds * 1e3:.0f}"
