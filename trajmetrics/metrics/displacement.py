"""ADE, FDE, MinADE and MinFDE."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from trajmetrics._core.forecast.mode_errors import Errors
from trajmetrics._core.inputs.options import Select, check_select
from trajmetrics.functional.displacement import min_ade, min_fde
from trajmetrics.metrics.forecast import ForecastMetric


class DisplacementBase(ForecastMetric):
    """The option that the displacement metrics share."""

    def __init__(self, *, select: Select | None = None, **options: Any) -> None:
        settings = {"select": select} if check_select(select) else {}
        endpoints_only = self.names == self.final_names and select != "ade"
        super().__init__(settings=settings, endpoints_only=endpoints_only, **options)
        self.select = select


class ADE(DisplacementBase):
    """Average displacement error: the mean distance to the truth over the observed steps, averaged over the modes.

    `ade = mean over k and t of |pred[k, t] - gt[t]|`, in metres. The options, the inputs and the keys' parts are those
    of `MinFDE`. With `k=1` it is the error of the best-scored mode.

    Examples:
        >>> import torch
        >>> modes = torch.tensor([[[0.0, 0.0], [3.0, 0.0]], [[2.0, 0.0], [2.0, 0.0]]])  # off by 0, 3 and by 2, 2
        >>> ADE()(modes, torch.zeros(2, 2))
        {'ade': tensor(1.7500)}
    """

    names, final_names, chooses_mode = ("ade",), (), False

    def per_sample(self, errors: Errors) -> Tensor:
        return errors.ade.mean(-2)


class FDE(DisplacementBase):
    """Final displacement error: the distance to the truth at the last observed step, averaged over the modes.

    `fde = mean over k of |pred[k, last] - gt[last]|`, in metres. The options, the inputs and the keys' parts are those
    of `MinFDE`.

    Examples:
        >>> import torch
        >>> modes = torch.tensor([[[0.0, 0.0], [3.0, 0.0]], [[2.0, 0.0], [2.0, 0.0]]])  # off by 0, 3 and by 2, 2
        >>> FDE()(modes, torch.zeros(2, 2))
        {'fde': tensor(2.5000)}
    """

    names = final_names = ("fde",)
    chooses_mode = False

    def per_sample(self, errors: Errors) -> Tensor:
        return errors.fde.mean(-2)


class MinADE(DisplacementBase):
    """The average displacement error of the best of K modes.

    `min_ade = min over k of (mean over t of |pred[k, t] - gt[t]|)`, in metres. The options, the inputs and the keys'
    parts are those of `MinFDE`, but `select` is `"ade"` by default: the mode with the lowest ADE over the whole path
    serves every horizon. Argoverse and QCNet choose by the final error, which is `select="fde"`.

    Examples:
        >>> import torch
        >>> modes = torch.tensor([[[0.0, 0.0], [3.0, 0.0]], [[2.0, 0.0], [2.0, 0.0]]])  # off by 0, 3 and by 2, 2
        >>> MinADE()(modes, torch.zeros(2, 2)), MinADE(select="fde")(modes, torch.zeros(2, 2))
        ({'min_ade': tensor(1.5000)}, {'min_ade': tensor(2.)})
    """

    names, final_names = ("min_ade",), ()

    def per_sample(self, errors: Errors) -> Tensor:
        return min_ade(errors, self.select)


class MinFDE(DisplacementBase):
    """The final displacement error of the best of K modes.

    `min_fde = min over k of |pred[k, last] - gt[last]|`, in metres, where `last` is the last observed step.

    `update(pred_xyz, gt_xyz, valid_mask=None, *, probs=None, logits=None, scene_index=None, subset=None)` takes
    predictions `[*batch, K, T, D]` and the truth `[*batch, T, D]`, with a mask `[*batch, T]` that is true where the
    truth was observed. `compute()` returns the key `min_fde`, and `min_fde/by_t=3.0` and so on for the horizons.

    Args:
        select: Which mode is best. `"horizon"`, the default, chooses again for each key. `"ade"` and `"fde"` choose
            once, by that error over the whole path.
        **options: Any of the following.

    Other Args:
        k (int | Sequence[int]): Keep the k best-scored modes, or the first k without scores. Adds `/k=` to the keys.
        timestep_horizons (Sequence[int]): Steps, counted from 1, that each get a `by_t` key; by default 5, 10, 30, 50.
        time_step (float): Seconds between steps, by default 0.1. It only names the `by_t` keys.
        only_xy (bool): Read channels 0 and 1 alone, which is the default.
        disable_summary (bool): For predictions `[B, N, K, T, D]`, leave out `_std`, the spread over the N groups.
        scalar (bool | str): Return one number instead of a dict, as `self.log` needs; a key picks among several.
        subsets (Sequence[str]): Names of subsets that get keys of their own, filled by `subset=`.
        error_bars (bool): Add `_sem`, the standard error over the samples, and `_n`, their count.
        quantiles (Sequence[float]): Add quantiles over the samples: `(0.5, 0.95)` adds `_q50` and `_q95`.
        flat_keys (bool): Turn each `/` and `=` of the keys into `_`.

    Examples:
        >>> import torch
        >>> modes = torch.tensor([[[0.0, 0.0], [3.0, 0.0]], [[2.0, 0.0], [2.0, 0.0]]])  # off by 0, 3 and by 2, 2
        >>> metric = MinFDE(timestep_horizons=[1], time_step=0.5)
        >>> metric.update(modes, torch.zeros(2, 2))
        >>> metric.compute()
        {'min_fde': tensor(2.), 'min_fde/by_t=0.5': tensor(0.)}
    """

    names = final_names = ("min_fde",)

    def per_sample(self, errors: Errors) -> Tensor:
        return min_fde(errors, self.select)


class DisplacementMetrics(DisplacementBase):
    """`ADE`, `FDE`, `MinADE` and `MinFDE` together, from one pass over the distances and one collective.

    The options and the inputs are those of `MinFDE`.

    Examples:
        >>> import torch
        >>> modes = torch.tensor([[[0.0, 0.0], [3.0, 0.0]], [[2.0, 0.0], [2.0, 0.0]]])  # off by 0, 3 and by 2, 2
        >>> DisplacementMetrics()(modes, torch.zeros(2, 2))
        {'ade': tensor(1.7500), 'fde': tensor(2.5000), 'min_ade': tensor(1.5000), 'min_fde': tensor(2.)}
    """

    names, final_names = ("ade", "fde", "min_ade", "min_fde"), ("fde", "min_fde")

    def per_sample(self, errors: Errors) -> dict[str, Tensor]:
        return {
            "ade": errors.ade.mean(-2),
            "fde": errors.fde.mean(-2),
            "min_ade": min_ade(errors, self.select),
            "min_fde": min_fde(errors, self.select),
        }
