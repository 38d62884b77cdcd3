"""The driving benchmarks as loops over samples and steps, in NumPy. Tests and benchmarks compare against them."""

import math

import numpy as np

UPRIGHT = np.array([(i, j) for i in range(97, 105) for j in range(98, 102)]).T
TURNED = np.array([(i, j) for i in range(494, 535) for j in range(491, 509)]).T


def grid_hit(protocol, path, step, grid):
    x, y = path[step]
    if protocol == "bevplanner":
        dx, dy = path[step] - (path[step - 1] if step else 0)
        angle = math.atan2(dy, dx) if math.hypot(dx, dy) >= 1 else 0
        rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        a, b = np.round(rotation @ (TURNED - 499.5) + 499.5)
        rows, columns = 10 * y + b, 10 * x + a
    else:
        rows = 200 - (2 * y + UPRIGHT[0]) if protocol == "vad" else 2 * y + UPRIGHT[0]
        columns = (-2 * x if protocol == "stp3" else 2 * x) + UPRIGHT[1]
    return grid[tuple(np.clip(index.astype(int), 0, len(grid) - 1) for index in (rows, columns))].any()


def corners(x, y, heading, length, width):
    cos, sin = math.cos(heading), math.sin(heading)
    halves = [(a * length / 2, b * width / 2) for a, b in ((1, 1), (1, -1), (-1, -1), (-1, 1))]
    return np.array([(x + a * cos - b * sin, y + a * sin + b * cos) for a, b in halves])


def box_hit(path, step, boxes):
    dx, dy = path[min(step + 1, 5)] - (path[step - 1] if step else 0)
    heading = math.pi / 2 if math.dist(path[5], path[0]) < 0.5 else math.atan2(dy, dx)
    x, y = path[step]
    ego = corners(x + 0.5 * math.cos(heading), y + 0.5 * math.sin(heading), heading, 4.084, 1.85)
    for box in boxes.tolist():
        if math.hypot(box[0] - x, box[1] - y) > 3 + math.hypot(box[3], box[4]) / 2:
            continue
        other = corners(*box)
        axes = np.array([ego[1] - ego[0], ego[2] - ego[1], other[1] - other[0], other[2] - other[1]]).T
        ours, theirs = ego @ axes, other @ axes
        if ((ours.min(0) <= theirs.max(0)) & (theirs.min(0) <= ours.max(0))).all():
            return True
    return False


def nuscenes_planning(protocol, pred_xyz, gt_xyz, valid_mask, occupancy=None, boxes=None, boxes_valid=None):
    """`[samples, 2, 3]`: L2 and collision at 1, 2 and 3 s; NaN for a dropped sample."""

    def hit(path, sample, step):
        if protocol == "sparsedrive":
            return box_hit(path, step, boxes[sample, step][boxes_valid[sample, step]])
        return grid_hit(protocol, path, step, occupancy[sample, step])

    results = np.full((len(pred_xyz), 2, 3), np.nan)
    for sample, (pred, gt, valid) in enumerate(zip(pred_xyz, gt_xyz, valid_mask)):
        if protocol != "uniad" and not valid.all():
            continue
        gt = np.where(valid[:, None], gt, 0)
        l2 = [math.dist(pred[step], gt[step]) if valid[step] else 0 for step in range(6)]
        hits = [hit(pred, sample, step) & (not hit(gt, sample, step)) for step in range(6)]
        for column, h in enumerate((2, 4, 6)):
            if protocol == "uniad":
                results[sample, :, column] = l2[h - 1], hits[h - 1]
            else:
                rate = any(hits[:h]) if protocol == "bevplanner" else sum(hits[:h]) / h
                results[sample, :, column] = sum(l2[:h]) / h, rate
    return results


def rater_feedback(pred_xyz, rater_xyz, rater_score, initial_speed, rater_len):
    """`[frames, 2, modes]`: the score, and whether the mode is in the trust region."""
    results = []
    for modes, paths, ratings, speed, lengths in zip(pred_xyz, rater_xyz, rater_score, initial_speed, rater_len):
        rated = [(path[:n].tolist(), s) for path, s, n in zip(paths, ratings, lengths) if n and s != -1][:3]
        scale = min(max(0.5 + 0.5 * (speed - 1.4) / 9.6, 0.5), 1)
        z = np.empty((len(rated), 2, len(modes)))
        for index, (path, _) in enumerate(rated):
            x, y, cos, sin = 0, 0, 1, 0
            for step, (next_x, next_y) in enumerate((path + path[-1:] * 20)[:20]):
                if move := math.hypot(next_x - x, next_y - y):
                    cos, sin = (next_x - x) / move, (next_y - y) / move
                x, y = next_x, next_y
                if step in (11, 19):
                    dx, dy = (modes[:, step] - (x, y)).T
                    tolerance = scale * (1.0 if step == 11 else 1.8)
                    lateral, longitudinal = abs(dy * cos - dx * sin), abs(dx * cos + dy * sin)
                    z[index, int(step == 19)] = np.maximum(lateral / tolerance, longitudinal / (4 * tolerance))
        score = (np.array([s for _, s in rated])[:, None, None] * 0.1 ** np.maximum(z - 1, 0)).max(0).mean(0)
        trusted = (z <= 1).all(1).any(0)
        results.append([np.where(trusted, score, np.maximum(score, 4)), trusted])
    return np.array(results)
