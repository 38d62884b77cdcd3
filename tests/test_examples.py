import re

from tests.helpers import ROOT, python, torchrun

EXAMPLES = ROOT / "docs" / "examples"


def test_the_custom_loop_prints_the_same_under_torchrun():
    alone = python(EXAMPLES / "custom_loop.py").stdout
    assert "n = 1001" in alone
    assert torchrun(2, EXAMPLES / "custom_loop.py").stdout.endswith(alone)


def test_the_trained_model_beats_constant_velocity(tmp_path):
    printed = python(EXAMPLES / "train_lightning.py", cwd=tmp_path).stdout
    model, baseline = map(float, re.search(r"model (\S+) m, constant velocity (\S+) m", printed).groups())
    assert model < baseline / 2
    assert len(list(tmp_path.rglob("*.ckpt"))) == 1


def test_the_picture_is_drawn(tmp_path):
    python(EXAMPLES / "plots.py", tmp_path / "out.png")
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
