import os
import re
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from trajmetrics.cli import main

NEED_EXTRAS = r"trajmetrics\.readers\.(argoverse.|eth_ucy|points|protos|tabular|tfrecord|waymo_.*)"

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


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs ``trajmetrics`` in an empty folder, and returns its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        status = 0
        try:
            main(list(map(str, args)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def refused(command):
    """Runs a command that must fail in one line, and returns that line."""

    def run(*args):
        status, out, err = command(*args)
        assert (status, out, err.count("\n")) == (1, "", 1)
        return err

    return run


@pytest.fixture
def without(monkeypatch):
    """Makes a library look as if it were not installed, to the modules that are imported on use."""

    def hide(library):
        for name, module in list(sys.modules.items()):
            if name.startswith("trajmetrics.scoring.formats.") or re.fullmatch(NEED_EXTRAS, name):
                package, _, attribute = name.rpartition(".")
                monkeypatch.delitem(sys.modules, name)
                if getattr(sys.modules[package], attribute, None) is module:
                    monkeypatch.delattr(sys.modules[package], attribute)
        monkeypatch.setitem(sys.modules, library, None)

    return hide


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
