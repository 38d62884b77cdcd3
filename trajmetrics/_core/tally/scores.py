"""What passes from the maths to the accumulator: named values for each sample."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Scores(NamedTuple):
    """The per-sample values of one batch, as `TrajectoryMetric.measure` returns them.

    The metric's value for a key is the mean of that column of `values`, over the samples where it `exists`.

    Attributes:
        keys: The name of each column.
        values: `[*batch, len(keys)]`, in the metric's own units.
        exists: Booleans that broadcast to `values`; false leaves a value out of its mean. None keeps all.
        faults: For each kind of bad input, its description and booleans that mark where it was found.
        scene: If `values` is `[scenes, len(keys)]`: the scene of each input row, `[*batch]`, or -1.
        kept: What a metric must keep of each sample because it cannot be summed. The base class ignores it.

    Examples:
        >>> scores = Scores(("length",), torch.tensor([[5.0], [7.0]]), exists=torch.tensor([[True], [False]]))
        >>> scores.as_dict()
        {'length': tensor([5., nan])}
    """

    keys: tuple[str, ...]
    values: Tensor
    exists: Tensor | None = None
    faults: Mapping[str, Tensor] | None = None
    scene: Tensor | None = None
    kept: Tensor | None = None

    @property
    def input_shape(self) -> torch.Size:
        """The batch axes of the input."""
        return self.values.shape[:-1] if self.scene is None else self.scene.shape

    def flat(self) -> tuple[Tensor, Tensor]:
        """`values` and `exists`, both `[samples, len(keys)]`."""
        exists = self.values.new_ones((), dtype=torch.bool) if self.exists is None else self.exists.bool()
        return self.values.reshape(-1, len(self.keys)), exists.expand_as(self.values).reshape(-1, len(self.keys))

    def of_rows(self, flags: Tensor) -> Tensor:
        """Booleans `[rows, C]` to `[samples, C]`: a scene has each flag that one of its scored rows has."""
        if self.scene is None:
            return flags
        counts = flags.new_zeros(len(self.values) + 1, flags.shape[1], dtype=torch.int32)
        return counts.index_add_(0, self.scene.flatten() + 1, flags.int())[1:].bool()

    def refusing(self, faults: Mapping[str, Tensor]) -> Scores:
        """With these faults too, and NaN for every key of the input rows that they mark."""
        if not faults:
            return self
        marks = list(faults.values())
        for other in marks[1:]:
            marks[0] = marks[0] | other
        bad = self.of_rows(marks[0].reshape(-1, 1))
        bad = bad if self.values.ndim == 2 else bad.view(*self.values.shape[:-1], 1)
        values, exists = self.values.masked_fill(bad, torch.nan), None if self.exists is None else self.exists | bad
        return Scores(self.keys, values, exists, {**(self.faults or {}), **faults}, self.scene, self.kept)

    def shaped(self, batch: torch.Size) -> Scores:
        """From one axis of samples to the `batch` axes."""
        if len(batch) == 1:
            return self
        exists = None if self.exists is None else self.exists.view(*batch, self.exists.shape[-1])
        return Scores(self.keys, self.values.view(*batch, len(self.keys)), exists, self.faults)

    def as_dict(self) -> dict[str, Tensor]:
        """One tensor for each key, NaN where the value does not exist."""
        values = self.values if self.exists is None else self.values.where(self.exists, torch.nan)
        return dict(zip(self.keys, values.unbind(-1)))


def as_blocks(scores: Scores | Sequence[Scores]) -> Sequence[Scores]:
    """A metric whose keys have different samples, such as scenes and agents, measures one block for each."""
    return [scores] if isinstance(scores, Scores) else scores
