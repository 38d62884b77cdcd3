"""What a release stored opens whole. ``stored/format_1.pt`` holds state dicts that 0.1.0 saved, with its results."""

import pytest
import torch

import trajmetrics
from tests.catalogue import batch
from tests.helpers import ROOT, floats

STORED = torch.load(ROOT / "tests" / "stored" / "format_1.pt", weights_only=False)


class Speeding(trajmetrics.TrajectoryMetric):
    """A user's metric, as 0.1.0 had them written. It forgets ``dt`` in its settings."""

    def __init__(self, *, limit=13.9, dt=0.1, **kwargs):
        super().__init__(keys=["speeding"], settings={"limit": limit}, **kwargs)

    def measure(self, path, valid_mask):
        return trajmetrics.Scores(("speeding",), path[:, 0, :1].abs())


@pytest.mark.parametrize("saved", STORED, ids=lambda saved: f"{saved['class']}({', '.join(saved['options'])})")
@pytest.mark.parametrize("prefix", ["", "0."])
def test_a_state_of_the_first_release_loads_and_goes_on(saved, prefix):
    cls = (vars(trajmetrics) | vars(trajmetrics.leaderboards) | {"Speeding": Speeding})[saved["class"]]
    metric = cls(**saved["options"])
    holder = torch.nn.ModuleList([metric]) if prefix else metric
    holder.load_state_dict({prefix + name: state for name, state in saved["state_dict"].items()})
    values = floats(metric.compute())
    assert {key: values[key] for key in saved["values"]} == pytest.approx(saved["values"], rel=1e-7, nan_ok=True)
    metric.update(**batch(trajmetrics.MaxJerk if cls is Speeding else cls, seed=1))
    assert floats(metric.compute()) != values
