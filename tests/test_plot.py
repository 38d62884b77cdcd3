import math

import pytest
import torch
from matplotlib import pyplot as plt
from torchmetrics import MetricCollection

from tests.helpers import NAN, on_x_axis
from trajmetrics import FDE, MinADE
from trajmetrics.plot import plot_scene, plot_worst


def lines(ax):
    return {line.get_label(): line for line in ax.lines}


@pytest.mark.parametrize("flat_keys", [False, True])
def test_error_against_seconds_with_error_bars(flat_keys):
    metric = FDE(timestep_horizons=(1, 3), time_step=0.25, error_bars=True, flat_keys=flat_keys)
    metric.update(on_x_axis([[1, 2, 3], [3, 4, 9]]), torch.zeros(2, 3, 2))
    figure, ax = plt.subplots()
    assert metric.plot(ax=ax) == (figure, ax)
    ((curve, _, (bars,)),) = ax.containers
    assert curve.get_xydata().tolist() == [[0.25, 2], [0.75, 6]]
    assert [segment[:, 1].tolist() for segment in bars.get_segments()] == [[1, 3], [3, 9]]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("horizon (s)", "error (m)")


def test_a_list_is_drawn_over_epochs_with_gaps():
    _, ax = FDE().plot([{"fde": torch.tensor(3.0), "fde/by_t=1.0": 1.0}, {}, {"fde": 2.0}])
    (line,) = ax.lines
    assert line.get_xydata().flatten().tolist() == pytest.approx([0, 3, 1, NAN, 2, 2], nan_ok=True)


def test_in_a_collection_and_without_data():
    collection = MetricCollection({"fde": FDE()})
    with pytest.raises(ValueError, match="nothing to plot"):
        collection["fde"].plot()
    collection.update(on_x_axis([[4]]), torch.zeros(1, 1, 2))
    assert list(collection.plot()[0][1].lines[0].get_xdata()) == [4]


def test_names_are_not_read_as_mathematics():
    metric = MinADE(subsets=[r"$\oops{$"])
    metric.update(torch.ones(1, 5, 2), torch.zeros(1, 5, 2), subset=[0])
    figure, ax = metric.plot()
    figure.canvas.draw()
    assert len(ax.get_legend().get_texts()) == 2


def test_a_scene():
    modes, truth = on_x_axis([[0, 0, 3], [2, 2, 2]]).requires_grad_(), torch.zeros(3, 2)
    _, ax = plot_scene(modes, truth, [1, 0, 1], history=on_x_axis([-2, -1]).numpy(), logits=torch.tensor([2.0, 0.0]))
    drawn = lines(ax)
    assert drawn["history"].get_xdata().tolist() == [-2, -1]
    assert [math.isnan(x) for x in drawn["truth"].get_xdata()] == [False, True, False]
    assert drawn["best mode"].get_xdata().tolist() == [2, 2, 2]
    assert ax.lines[1].get_alpha() > ax.lines[2].get_alpha()
    assert (ax.get_aspect(), ax.get_xlabel(), ax.get_title()) == (1, "x (m)", "minFDE 2.00 m")
    assert lines(plot_scene(modes.bfloat16(), truth, select="ade")[1])["best mode"].get_xdata().tolist() == [0, 0, 3]
    assert lines(plot_scene(modes, truth, [1, 1, 0])[1])["best mode"].get_markevery() == [1]
    assert plot_scene(modes[:, None], truth)[1].get_title() == "minFDE 2.50 m"  # two groups of one mode
    with pytest.raises(ValueError, match="one sample"):
        plot_scene(modes[None], truth[None])


def test_the_worst_samples():
    pred = on_x_axis([[[1], [9]], [[5], [4]], [[NAN], [0]], [[99], [99]], [[2], [3]]])
    inputs = pred, torch.zeros(5, 1, 2), torch.tensor([[1], [1], [1], [0], [1]])
    figure, axes = plot_worst(*inputs, count=3, ids=["a", "$b^^$", "c", "d", "e"], probs=torch.rand(5, 2))
    figure.canvas.draw()
    assert [ax.get_title() for ax in axes] == ["c\nminFDE nan m", "\\$b^^\\$\nminFDE 4.00 m", "e\nminFDE 2.00 m"]
    figure, grid = plt.subplots(2, 3)
    assert plot_worst(*(t[None] for t in inputs), history=torch.zeros(1, 5, 2, 2), ax=grid) == (figure, list(grid.flat))
    assert [ax.get_title()[:4] for ax in grid.flat] == ["0, 2", "0, 1", "0, 4", "0, 0", "", ""]
