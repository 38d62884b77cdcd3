"""Displacement metrics in plain loops over lists, sharing no code with the library. None: no such value."""

import math
import statistics


def mode_error(kind, path, truth, seen, horizon):
    steps = [t for t in range(horizon or len(truth)) if seen[t]]
    if not steps or (kind == "fde" and horizon and not seen[horizon - 1]):
        return None
    errors = [math.dist(path[t][:2], truth[t][:2]) for t in steps]
    return statistics.fmean(errors) if kind == "ade" else errors[-1]


def group_value(name, modes, truth, seen, horizon, select):
    kind = name[-3:]
    errors = [mode_error(kind, path, truth, seen, horizon) for path in modes]
    if errors[0] is None:
        return None
    if not name.startswith("min"):
        return statistics.fmean(errors)
    select = select or {"ade": "ade", "fde": "horizon"}[kind]
    if select == "horizon":
        return min(errors)
    whole = [mode_error(select, path, truth, seen, None) for path in modes]
    return errors[whole.index(min(whole))]


def kept(modes, scores, k):
    if k is None or scores is None:
        return modes[:k]
    return [modes[i] for i in sorted(range(len(modes)), key=lambda i: (-scores[i], i))[:k]]


def per_sample(name, pred, gt, mask, scores, horizons, k, select):
    """``{key: [value of each sample]}`` for pred [B, N, K, T, D], at one second a step."""
    values = {}
    for horizon in [None, *(h for h in horizons if h <= len(gt[0]))]:
        key = name + (f"/k={k}" if k else "") + (f"/by_t={horizon}.0" if horizon else "")
        for b, groups in enumerate(pred):
            seen = mask[b] if mask else [True] * len(gt[b])
            found = [
                group_value(name, kept(modes, scores and scores[b][n], k), gt[b], seen, horizon, select)
                for n, modes in enumerate(groups)
            ]
            values.setdefault(key, []).append(None if None in found else statistics.fmean(found))
            if len(groups) > 1:
                values.setdefault(key + "_std", []).append(None if None in found else statistics.pstdev(found))
    return values
