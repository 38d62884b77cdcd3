import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

os.environ["MPLBACKEND"] = "Agg"
os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that tests start
if Path("/sys/class/net/lo").exists():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data():
    """The folder of real third-party data, which is not part of the repository."""
    if not os.environ.get("TRAJMETRICS_DATA"):
        pytest.skip("TRAJMETRICS_DATA does not name a folder")
    return Path(os.environ["TRAJMETRICS_DATA"]).resolve()


@pytest.fixture
def small_pieces(monkeypatch):
    """Make even small batches go piece by piece."""
    monkeypatch.setattr("trajmetrics._core.pieces.CPU_PIECE", 200)
