import math
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

ROOT = Path(__file__).parent.parent
NAN = math.nan
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_fullgraph = pytest.mark.skipif(torch.__version__ < "2.8", reason="fullgraph=True needs torch 2.8")
ignore_advice = pytest.mark.filterwarnings("ignore:.*(writes no by_t keys|has k=)")
TOLERANCES = pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-6), (torch.float32, 1e-5)])


def on_x_axis(errors, dtype=torch.float32):
    """Predictions whose error at each step is the given number, against a truth at the origin."""
    x = torch.as_tensor(errors, dtype=dtype)
    return torch.stack([x, torch.zeros_like(x)], -1)


def floats(values):
    return {key: value.item() for key, value in values.items()}


def scored(metric, *args, **kwargs):
    metric.update(*args, **kwargs)
    return floats(metric.compute())


def golden(name, dtype=torch.float64):
    """Inputs and outputs of an official evaluator, with float32 arrays cast to ``dtype``."""
    with np.load(ROOT / "tests" / "golden" / f"{name}.npz", allow_pickle=False) as file:
        arrays = {key: file[key] for key in file.files}
    tensors = {key: torch.from_numpy(array) for key, array in arrays.items() if array.dtype.kind != "U"}
    return arrays | {key: t.to(dtype) if t.dtype == torch.float32 else t for key, t in tensors.items()}


def python(*args, cwd=ROOT, check=True):
    done = subprocess.run([sys.executable, *map(str, args)], cwd=cwd, capture_output=True, text=True, timeout=150)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def torchrun(processes, *args, cwd=ROOT):
    with socket.create_server(("127.0.0.1", 0)) as free:
        loopback = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    return python("-m", "torch.distributed.run", *loopback, f"--nproc-per-node={processes}", *args, cwd=cwd)
