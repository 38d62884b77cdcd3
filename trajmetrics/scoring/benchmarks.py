"""What scoring needs to know of a benchmark. The rows are in table.py."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from trajmetrics.metrics.base import TrajectoryMetric
from trajmetrics.scoring.request import Request, flag

METRIC_OPTIONS = ("time_step", "horizons", "k", "select")


class Benchmark(NamedTuple):
    """One set of rules.

    Attributes:
        name: The value of `--benchmark`.
        metric: Its class.
        required: The arrays that `update` needs.
        optional: Those that it may also take.
        options: Which of `METRIC_OPTIONS` the user may set.
        steps: The lengths of its paths; empty for any.
        whole_scenes: Whether all rows of a scene must come in one batch.
        bundle: A dataclass that `update` takes as `scene`, and whose fields are saved as arrays.
    """

    name: str | None
    metric: type[TrajectoryMetric]
    required: tuple[str, ...] = ("pred_xyz", "gt_xyz")
    optional: tuple[str, ...] = ("valid_mask", "probs", "logits", "scene_index")
    options: tuple[str, ...] = ()
    steps: Sequence[int] = ()
    whole_scenes: bool = False
    bundle: Any = None

    def build(self, request: Request, defaults: Mapping[str, Any]) -> TrajectoryMetric:
        given = request.given(*METRIC_OPTIONS)
        if refused := [name for name in given if name not in self.options]:
            raise ValueError(f"The benchmark {self.name} has its own rules, and takes no {flag(refused[0])}.")
        options = {**defaults, **given, **request.given("subsets")}
        if "horizons" in options:
            options["timestep_horizons"] = options.pop("horizons")
        with torch.device("cpu"):  # only the inputs go to `--device`
            return self.metric(**options, error_bars=True, sync_on_compute=False)

    def check_steps(self, steps: int) -> None:
        if self.steps and steps not in self.steps:
            usual = f"at most {self.steps[-1]}" if isinstance(self.steps, range) else " or ".join(map(str, self.steps))
            raise ValueError(
                f"the paths have {steps} steps, but those of {self.name} have {usual}. "
                "For data of another kind, leave out --benchmark"
            )
