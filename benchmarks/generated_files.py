"""Random files in the benchmarks' formats, with records of the real size."""

import json
import struct

import numpy as np
import pyarrow as pa

from trajmetrics.readers.protos import declare
from trajmetrics.readers.tfrecord import checksum

FLOATS = ("length", "width", "height", "heading", "vx", "vy")
WAYMO = declare(
    Scenario={
        "tracks": (2, "repeated Track"),
        "id": (5, "string"),
        "map": (8, "bytes"),
        "required": (11, "repeated R"),
    },
    Track={"id": (1, "int32"), "type": (2, "int32"), "states": (3, "repeated State")},
    State={name: (2 + i, "double") for i, name in enumerate("xyz")}
    | {name: (5 + i, "float") for i, name in enumerate(FLOATS)}
    | {"valid": (11, "bool")},
    R={"track_index": (1, "int32")},
    Submission={"scenarios": (1, "repeated Predictions"), "type": (2, "int32")},
    Predictions={"id": (1, "string"), "single": (2, "Objects")},
    Objects={"objects": (1, "repeated Object")},
    Object={"id": (1, "int32"), "modes": (2, "repeated Mode")},
    Mode={"path": (1, "Path"), "confidence": (2, "float")},
    Path={"x": (2, "packed float"), "y": (3, "packed float")},
)


def waymo_scene(random, tracks):
    """A record of 1 MB without its id, and the true futures of the 4 or 5 agents to predict."""
    scene, required = WAYMO["Scenario"](), random.integers(4, 6)
    velocity = random.normal(0, 4, (tracks, 1, 2)) * (random.random((tracks, 1, 1)) < 0.6)
    velocity = velocity + random.normal(0, 0.3, (tracks, 91, 2)).cumsum(1) * (velocity != 0)
    xy = 5000 + random.uniform(-80, 80, (tracks, 1, 2)) + 0.1 * velocity.cumsum(1)
    for index in range(tracks):
        track = scene.tracks.add(id=index, type=random.choice([1, 2, 3], p=[0.8, 0.15, 0.05]))
        seen = range(91) if index < required else range(random.integers(-40, 30), random.integers(30, 130))
        for step, ((x, y), (vx, vy)) in enumerate(zip(xy[index], velocity[index])):
            values = dict(zip(FLOATS, (4.5, 2, 1.5, np.arctan2(vy, vx), vx, vy)), x=x, y=y) if step in seen else {}
            track.states.add(z=1, valid=step in seen, **values)
    for index in range(required):
        scene.required.add(track_index=index)
    scene.map = bytes(max(0, 10**6 - scene.ByteSize()))
    return scene.SerializeToString(), xy[:required, 15::5]


def write_waymo(folder, shards, scenes):
    """`validation/`, and two submissions `a.binproto` and `b.binproto`. Scenes have 80 to 260 tracks."""
    random = np.random.default_rng(0)
    kinds = [waymo_scene(random, tracks) for tracks in range(80, 261, 20)]
    submissions = {name: WAYMO["Submission"](type=1) for name in "ab"}
    (folder / "validation").mkdir()
    for shard in range(shards):
        with open(folder / f"validation/validation.tfrecord-{shard:05}-of-{shards:05}", "wb") as file:
            for _ in range(scenes):
                (record, futures), name = kinds[random.integers(len(kinds))], random.bytes(8).hex()
                record += WAYMO["Scenario"](id=name).SerializeToString()
                for part in (struct.pack("<Q", len(record)), record):
                    file.write(part + struct.pack("<I", checksum(part)))
                for submission in submissions.values():
                    objects = submission.scenarios.add(id=name).single.objects
                    for index, future in enumerate(futures):
                        paths = future + random.normal(0, 0.6, (6, 16, 2)).cumsum(1)
                        modes = [
                            {"path": {"x": x, "y": y}, "confidence": random.random()} for x, y in paths.swapaxes(1, 2)
                        ]
                        objects.add(id=index, modes=modes)
    for name, submission in submissions.items():
        (folder / f"{name}.binproto").write_bytes(submission.SerializeToString())


def write_nuscenes(root, annotations, entries):
    """The two tables that hold the truth, the list of entries, and `submission.json` with 10 modes."""
    random, frames = np.random.default_rng(0), 20
    samples = [[random.bytes(16).hex() for _ in range(frames)] for _ in range(1700)]
    tables = root / "v1.0-trainval"
    tables.mkdir()
    rows = [{"token": token, "timestamp": 500_000 * i} for scene in samples for i, token in enumerate(scene)]
    (tables / "sample.json").write_text(json.dumps(rows, indent=0))
    row = {"token": "%s", "sample_token": "%s", "instance_token": "%s", "visibility_token": "4"}
    row |= {"attribute_tokens": ["0" * 32], "translation": [373.214, 1130.48, 1.25], "size": [0.621, 0.669, 1.642]}
    row |= {"rotation": [0.9831098797903927, 0.0, 0.0, -0.18301629506281616], "prev": "%s", "next": "%s"}
    template, required = json.dumps(row | {"num_lidar_pts": 5, "num_radar_pts": 0}, indent=0), []
    with open(tables / "sample_annotation.json", "w") as file:
        for index in range(annotations // frames):
            instance, scene = random.bytes(16).hex(), samples[index % len(samples)]
            tokens = ["", *(f"{index:016x}{frame:016x}" for frame in range(frames)), ""]
            chain = (template % (tokens[i + 1], scene[i], instance, tokens[i], tokens[i + 2]) for i in range(frames))
            file.write((",\n" if index else "[\n") + ",\n".join(chain))
            required += [(instance, sample) for sample in scene[: frames - 12] if len(required) < entries]
        file.write("\n]")
    (root / "maps/prediction").mkdir(parents=True)
    (root / "maps/prediction/prediction_scenes.json").write_text(
        json.dumps({"scene-0003": list(map("_".join, required))})
    )
    submission = [
        {"instance": instance, "sample": sample, "probabilities": random.random(10).tolist()}
        | {"prediction": random.normal([373, 1130], 2, (10, 12, 2)).tolist()}
        for instance, sample in required
    ]
    (root / "submission.json").write_text(json.dumps(submission))


def tables(rows, modes=6, steps=60):
    """Predicted points, path by path, and the true ones."""
    random = np.random.default_rng(0)
    samples = rows // (modes * steps)

    def table(modes):
        sample, mode, step = np.indices((samples, modes, steps)).reshape(3, -1)
        x, y = random.normal(0, 2, (2, len(sample))).round(3)
        columns = {"scene_id": sample // 8, "track_id": sample % 8, "step": step, "x": x, "y": y}
        probs = random.random((samples, modes)).round(4).repeat(steps)
        return pa.table(columns | ({"mode": mode, "prob": probs} if modes > 1 else {}))

    return table(modes), table(1)
