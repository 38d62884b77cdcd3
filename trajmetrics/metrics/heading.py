"""MinAHE and MinFHE."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from trajmetrics._core.forecast.mode_errors import Errors
from trajmetrics._core.inputs.options import Counts
from trajmetrics.functional.heading import min_ahe, min_fhe, with_headings
from trajmetrics.metrics.forecast import ForecastMetric


class HeadingMetric(ForecastMetric):
    prepare = staticmethod(with_headings)  # type: ignore[assignment]

    def __init__(self, *, timestep_horizons: Counts = (), **options: Any) -> None:
        super().__init__(timestep_horizons=timestep_horizons, endpoints_only=True, **options)


class MinAHE(HeadingMetric):
    """`min_ahe`: the average heading error, in radians, of the mode with the lowest FDE.

    `min_ahe = mean over t of |wrap(pred_heading[best, t] - gt_heading[t])|` over the observed steps, where `wrap` maps
    an angle to [-pi, pi]. `update` takes the inputs of `MinFDE`, and `pred_heading=` `[*batch, K, T]` and
    `gt_heading=` `[*batch, T]`. The options are those of `ForecastMetric`, with no horizons by default.

    Examples:
        >>> import torch
        >>> modes = torch.tensor([[[0.0, 0.0], [3.0, 0.0]], [[2.0, 0.0], [2.0, 0.0]]])  # the second ends nearer
        >>> headings = torch.tensor([[0.0, 0.0], [0.25, -0.75]])
        >>> MinAHE()(modes, torch.zeros(2, 2), pred_heading=headings, gt_heading=torch.zeros(2))
        {'min_ahe': tensor(0.5000)}
    """

    names, final_names = ("min_ahe",), ()

    def per_sample(self, errors: Errors) -> Tensor:
        return min_ahe(errors)


class MinFHE(HeadingMetric):
    """`min_fhe`: the heading error at the last observed step, in radians, of the mode with the lowest FDE.

    `min_fhe = |wrap(pred_heading[best, last] - gt_heading[last])|`. The options and inputs are those of `MinAHE`.

    Examples:
        >>> import torch
        >>> modes = torch.tensor([[[0.0, 0.0], [3.0, 0.0]], [[2.0, 0.0], [2.0, 0.0]]])  # the second ends nearer
        >>> headings = torch.tensor([[0.0, 0.0], [0.25, -0.75]])
        >>> MinFHE()(modes, torch.zeros(2, 2), pred_heading=headings, gt_heading=torch.zeros(2))
        {'min_fhe': tensor(0.7500)}
    """

    names = final_names = ("min_fhe",)

    def per_sample(self, errors: Errors) -> Tensor:
        return min_fhe(errors)
