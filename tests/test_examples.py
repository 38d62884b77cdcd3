import contextlib
import io
import re
import runpy

import pytest
import torch

from tests.helpers import ROOT, python, torchrun

EXAMPLES = ROOT / "docs" / "examples"
accelerate_on_cpu = pytest.mark.skipif(
    not hasattr(torch.cpu, "device_count"), reason="accelerate cannot start several CPU ranks on this torch"
)


@pytest.fixture(scope="module")
def alone():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(EXAMPLES / "custom_loop.py"))
    return printed.getvalue()


def test_the_custom_loop_prints_the_same_under_torchrun(alone):
    assert "n = 1001" in alone
    assert torchrun(2, EXAMPLES / "custom_loop.py").stdout.endswith(alone)


@pytest.mark.parametrize(
    ("script", "lines"), [pytest.param("accelerate_loop.py", 2, marks=accelerate_on_cpu), ("fabric_loop.py", 1)]
)
def test_other_loops_print_the_value_of_one_process_on_two_ranks(alone, script, lines):
    expected = " ".join(alone.splitlines()[0].split())
    assert re.findall("^fde .*", torchrun(2, EXAMPLES / script).stdout, re.MULTILINE) == [expected] * lines


def test_the_trained_model_beats_constant_velocity(tmp_path):
    printed = python(EXAMPLES / "train_lightning.py", cwd=tmp_path).stdout
    model, baseline = map(float, re.search(r"model (\S+) m, constant velocity (\S+) m", printed).groups())
    assert model < baseline / 2
    assert len(list(tmp_path.rglob("*.ckpt"))) == 1


def test_the_picture_is_drawn(tmp_path):
    python(EXAMPLES / "plots.py", tmp_path / "out.png")
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
