"""What the readers of submissions return for each agent."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Modes(NamedTuple):
    """One agent's predicted paths. Agents may differ in their number of modes.

    Attributes:
        paths: `[K, T, 2]`, in metres. A joint prediction of N agents is `[K, N, T, 2]`.
        probs: `[K]`, or None if the file has none.
    """

    paths: np.ndarray
    probs: np.ndarray | None
