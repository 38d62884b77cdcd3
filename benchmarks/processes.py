"""The time and memory of a whole Python process. Unix only."""

import subprocess
import sys
import time

# A small parent, since a process's peak includes its parent's at the fork.
PARENT = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def measure(*arguments):
    """Seconds on the clock, seconds of CPU and peak resident megabytes of `python *arguments`."""
    start = time.perf_counter()
    python = [sys.executable, "-c", PARENT, sys.executable, *map(str, arguments)]
    done = subprocess.run(python, capture_output=True, text=True)
    status, cpu, peak = done.stdout.split()[-3:]
    assert status == "0", done.stderr
    return time.perf_counter() - start, float(cpu), int(peak) / (2**20 if sys.platform == "darwin" else 2**10)
