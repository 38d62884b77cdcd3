import warnings

import pytest
import torch
from torchmetrics import MetricCollection
from torchmetrics.wrappers import Running

from tests.helpers import NAN, floats, on_x_axis, scored
from trajmetrics import ADE, FDE, MetricWarning, MinADE, MinFDE


def errors(*values):
    return on_x_axis([[value] for value in values]), torch.zeros(len(values), 1, 2)


def test_no_drift_over_a_hundred_million_samples():
    metric = ADE()
    metric.update(*errors(1.5, 1.25, 1.75))
    for _ in range(25):
        metric.merge_state(metric.clone())
    for _ in range(200):
        metric.update(*(tensor.double() for tensor in errors(1000.5)))
    count = 3 * 2**25
    assert metric.compute()["ade"].item() == (1.5 * count + 200 * 1000.5) / (count + 200)


@pytest.mark.parametrize("bad", [NAN, torch.inf, 2.0**31])
def test_an_unusable_value_is_counted_unless_it_is_masked(bad):
    assert scored(ADE(), *errors(2, bad), [[True], [False]]) == {"ade": 2}
    with pytest.warns(MetricWarning, match="2 of 3 samples"):
        assert scored(ADE(), *errors(bad, 2, bad)) == pytest.approx({"ade": NAN}, nan_ok=True)


def test_a_warning_turned_into_an_error_leaves_the_metric_unsynced():
    metric = ADE(distributed_available_fn=lambda: True, dist_sync_fn=lambda state, group: [state, state])
    metric.update(*errors(NAN))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(MetricWarning):
            metric.compute()
    metric.update(*errors(1))
    with pytest.warns(MetricWarning, match="2 of 4 samples"):
        metric.compute()


def test_a_collection_does_not_merge_metrics_that_agree_on_the_first_batch():
    collection = MetricCollection([ADE(), FDE(), MinADE(), MinFDE()])
    collection.update(torch.zeros(1, 1, 2), torch.zeros(1, 1, 2))
    collection.reset()
    values = scored(collection, on_x_axis([[0, 3], [2, 2]]), torch.zeros(2, 2))
    assert values == {"ade": 1.75, "fde": 2.5, "min_ade": 1.5, "min_fde": 2}


def test_hand_written_compute_groups_are_refused():
    with pytest.raises(ValueError, match="compute_groups"):
        scored(MetricCollection([ADE(), FDE()], compute_groups=[["ADE", "FDE"]]), *errors(1))


def test_running_window_and_single_key_views():
    running, view = Running(ADE(), window=2), ADE()["ade"]
    for value in (9, 1, 3):
        running.update(*errors(value))
        view.update(*errors(value + 2 * (value == 3)))
    assert floats(running.compute()) == {"ade": 2}
    assert view.compute() == 5


def test_forward_goes_through_an_overridden_update():
    class FromBatch(ADE):
        def update(self, batch):
            super().update(*batch)

    assert floats(FromBatch()(errors(1, 3))) == {"ade": 2}
