"""Time one official evaluator on saved inputs and print JSON. leaderboards.py runs this in that one's environment."""

import json
import sys
import time

import numpy as np


def waymo(data):
    import tensorflow as tf
    from waymo_open_dataset.metrics.ops import py_metrics_ops
    from waymo_open_dataset.protos import motion_metrics_pb2

    config = motion_metrics_pb2.MotionMetricsConfig(
        track_steps_per_second=10,
        prediction_steps_per_second=2,
        track_history_samples=10,
        track_future_samples=80,
        speed_lower_bound=1.4,
        speed_upper_bound=11.0,
        speed_scale_lower=0.5,
        speed_scale_upper=1.0,
        max_predictions=6,
    )
    for step, lateral in [(5, 1.0), (9, 1.8), (15, 3.0)]:
        config.step_configurations.add(
            measurement_step=step, lateral_miss_threshold=lateral, longitudinal_miss_threshold=2 * lateral
        )
    scenes, tracks = data["object_type"].shape
    data = {**data, "object_id": np.tile(np.arange(tracks), (scenes, 1)), "scenario_id": np.arange(scenes).astype(str)}
    tensors = {name: tf.constant(array) for name, array in data.items()}

    def run():
        cells = py_metrics_ops.motion_metrics(config=config.SerializeToString(), **tensors)
        names = ("min_ade", "min_fde", "miss_rate", "overlap_rate", "map")
        return {name: cell.numpy().mean() for name, cell in zip(names, cells)}

    return run


def av2(data):
    from av2.datasets.motion_forecasting.eval import metrics

    def run():
        rows = []
        for pred, gt, probs in zip(data["pred_xyz"], data["gt_xyz"], data["probs"]):
            ade, fde = metrics.compute_ade(pred, gt), metrics.compute_fde(pred, gt)
            missed = metrics.compute_is_missed_prediction(pred, gt)
            brier = metrics.compute_brier_fde(pred, gt, probs)
            best = fde.argmin()
            rows.append((ade[best], fde[best], missed[best], brier[best], fde[probs.argmax()]))
        keys = ("min_ade/k=6", "min_fde/k=6", "miss_rate/k=6", "brier_min_fde/k=6", "min_fde/k=1")
        return dict(zip(keys, np.mean(rows, 0, dtype=float)))

    return run


def av2_worlds(data):
    from av2.datasets.motion_forecasting.eval import metrics

    starts = np.flatnonzero(np.diff(data["scene_index"])) + 1
    scenes = list(zip(*(np.split(data[name], starts) for name in ("pred_xyz", "gt_xyz", "probs"))))

    def run():
        worlds, actors = [], []
        for pred, gt, probs in scenes:
            fde = metrics.compute_world_fde(pred, gt)
            best = fde.argmin()
            brier = metrics.compute_world_brier_fde(pred, gt, probs[0])
            worlds.append((metrics.compute_world_ade(pred, gt)[best], fde[best], brier[best]))
            actors.append(
                (metrics.compute_world_misses(pred, gt)[:, best], metrics.compute_world_collisions(pred)[:, best])
            )
        keys = ("joint_min_ade", "joint_min_fde", "joint_brier_min_fde", "actor_miss_rate", "actor_collision_rate")
        values = [*np.mean(worlds, 0, dtype=float), *np.concatenate(actors, 1).mean(1)]
        return {f"{key}/k=6": value for key, value in zip(keys, values)}

    return run


def nuscenes(data):
    from nuscenes.eval.prediction import metrics
    from nuscenes.eval.prediction.data_classes import Prediction

    ks, mean = [1, 5, 10], [metrics.RowMean()]
    scorers = {"min_ade": metrics.MinADEK, "min_fde": metrics.MinFDEK, "miss_rate": metrics.MissRateTopK}
    scorers = {name: scorer(ks, mean) for name, scorer in scorers.items()}
    predictions = [Prediction("", "", *pair) for pair in zip(data["pred_xyz"], data["probs"])]

    def run():
        values = {}
        for name, scorer in scorers.items():
            rows = np.concatenate([scorer(gt, p) for gt, p in zip(data["gt_xyz"], predictions)])
            values |= {f"{name}/k={k}": value for k, value in zip(ks, rows.mean(0, dtype=float))}
        return values

    return run


if __name__ == "__main__":
    run = globals()[sys.argv[1]](dict(np.load(sys.argv[2])))
    times = []
    for _ in range(3):
        start = time.perf_counter()
        values = run()
        times.append(time.perf_counter() - start)
    print(json.dumps({"seconds": min(times), "values": {key: float(value) for key, value in values.items()}}))
