"""A table's true points, looked up by track and time."""

from __future__ import annotations

import numpy as np

from trajmetrics._core.inputs.values import FAR, FAR_FROM_ORIGIN
from trajmetrics.readers.points import Points, joined_ids, positions_among
from trajmetrics.scoring.formats.paths import sorted_rows

#: Times nearer than this are one moment, rounded in two ways. It covers 30 Hz written with two decimals.
_NEARLY = 0.004


class TruePoints:
    """A track is what the ids that both tables have name. Its points are adjacent rows, in the order of time.

    Attributes:
        track: `[predicted samples]`, or -1 where the truth has none.
    """

    def __init__(self, recorded: Points, time_name: str, predicted: Points) -> None:
        self.track, self._true_track = _tracks(predicted, recorded)
        track, times, x, y = self._true_track[recorded.sample], *(recorded.columns[n] for n in (time_name, "x", "y"))
        if "valid_mask" in recorded.columns:
            x, y = (np.where(recorded.columns["valid_mask"], values, np.nan) for values in (x, y))
        for values in (x, y):
            _check_precision(values)
        rows = sorted_rows(recorded, [track, times], [x, y])
        self._times, self._x, self._y = times[rows], x[rows], y[rows]
        self._starts = np.searchsorted(track[rows], np.arange(len(self._true_track) + 1, dtype=track.dtype))

    def unpredicted(self) -> np.ndarray:
        """The truth's samples whose track no prediction has."""
        is_predicted = np.zeros(len(self._true_track), bool)
        is_predicted[self.track[self.track >= 0]] = True
        return np.flatnonzero(~is_predicted[self._true_track])

    def at(self, samples: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points `[samples, T, 2]` at `times` `[samples, T]`, and whether they were observed."""
        start, last = self._span(samples)
        # A path's truth is usually in adjacent rows, so only its first point is searched for.
        rows = np.minimum(self._search(start, last, times[:, 0])[:, None] + np.arange(times.shape[1]), last[:, None])
        found = self._times[rows] == times
        if not found.all():
            sample, _ = missed = np.nonzero(~found)
            rows[missed] = self._search(start[sample], last[sample], times[missed])
            found = self._times[rows] == times
            for near in (rows[missed], np.maximum(rows[missed] - 1, start[sample])):
                _check_apart(times[missed], self._times[near], ~found[missed])
        x, y = self._x[rows].astype(float, copy=False), self._y[rows]
        return np.stack([x, y], -1), found & ~np.isnan(x + y)

    def goes_on(self, samples: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Whether each sample's track has a point right after its time."""
        start, last = self._span(samples)
        rows = self._search(start, last, times)
        rows = np.minimum(rows + (self._times[rows] == times), last)
        return (self._times[rows] > times) & ~np.isnan(self._x[rows])

    def _span(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last row of each sample's track."""
        return self._starts[self.track[samples]], self._starts[self.track[samples] + 1] - 1

    def _search(self, low: np.ndarray, high: np.ndarray, times: np.ndarray) -> np.ndarray:
        """By bisection, the first row from `low` to `high` that is not before its time, or else `high`."""
        while (is_open := low < high).any():
            middle = (low + high) // 2
            is_early = is_open & (self._times[middle] < times)
            low, high = np.where(is_early, middle + 1, low), np.where(is_early, high, middle)
        return low


def _tracks(predicted: Points, recorded: Points) -> tuple[np.ndarray, np.ndarray]:
    """For the samples of each table, the first sample of the truth with the same shared ids."""
    own, other = recorded.ids.column_names, predicted.ids.column_names
    if not (shared := [name for name in own if name in other]):
        raise ValueError(
            f"it shares no id column with the predictions, which have {', '.join(other)}; "
            f"--rename {other[0]}={own[0]} would match one"
        )
    each = np.arange(recorded.ids.num_rows, dtype=np.int32)
    if predicted.ids.equals(recorded.ids):
        return each, each
    names = joined_ids(recorded.ids.select(shared))
    track = positions_among(joined_ids(predicted.ids.select(shared)), names)
    return track, each if shared == own else positions_among(names, names)


def _check_precision(values: np.ndarray) -> None:
    """As the metrics would, if they got the truth as it was saved."""
    if values.dtype == np.float16:
        raise ValueError("its coordinates are float16, which resolves 0.5 m at 1 km; save them in float32 or float64")
    if values.dtype == np.float32 and (np.abs(values) >= FAR).any():
        raise ValueError(f"it has {FAR_FROM_ORIGIN}")


def _check_apart(times: np.ndarray, true_times: np.ndarray, is_unmatched: np.ndarray) -> None:
    """Taken as unobserved, such points would drop out of the values in silence."""
    for point in np.flatnonzero(is_unmatched & (np.abs(times - true_times) < _NEARLY))[:1]:
        raise ValueError(
            f"the time {times[point]} is nearly the truth's {true_times[point]}, but would not match it; "
            "round the times of both tables alike, or number the steps"
        )
