"""The driving benchmarks against loops that do what their official code does, and Waymo's shards against a plain read.

`--judge` names the classifier that stands in for Lingo-Judge; it is downloaded if it is no folder.
"""

import struct
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from timing import arguments, best_times, milliseconds, print_header, print_row

from trajmetrics.leaderboards import NuScenesPlanning, WaymoE2E
from trajmetrics.metrics.judge import LingoJudge
from trajmetrics.readers.tfrecord import checksum
from trajmetrics.readers.waymo_e2e import MESSAGES, read_frames

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests import oracle_driving, tiny_judge


def updates(metric, inputs, device):
    return partial(metric.to(device).update, **{name: tensor.to(device) for name, tensor in inputs.items()})


def planning(protocol, samples, args):
    forward = torch.tensor([1.0, 0] if protocol == "bevplanner" else [0, 1.0])
    gt = (5 * torch.rand(samples, 1, 1) * (forward + 0.1 * torch.randn(samples, 6, 2))).cumsum(1)
    inputs = {"pred_xyz": gt + torch.randn_like(gt), "gt_xyz": gt, "valid_mask": torch.ones(samples, 6, dtype=bool)}
    if protocol == "sparsedrive":
        shape = (samples, 6, 30)
        boxes = torch.cat([15 * torch.randn(*shape, 2), torch.randn(*shape, 1), 1 + 3 * torch.rand(*shape, 2)], -1)
        inputs |= {"boxes": boxes, "boxes_valid": torch.rand(shape) > 0.2}
    else:
        side = 1000 if protocol == "bevplanner" else 200
        inputs["occupancy"] = (torch.rand(6, side, side) < 0.001).repeat(samples, 1, 1, 1)
    loop = partial(oracle_driving.nuscenes_planning, protocol, **{name: t.numpy() for name, t in inputs.items()})
    return updates(NuScenesPlanning(protocol), inputs, args.device), loop


def rater_feedback(modes, frames, args):
    inputs = {
        "pred_xyz": (1 + 0.3 * torch.randn(frames, modes, 20, 2)).cumsum(2),
        "rater_xyz": (1 + 0.3 * torch.randn(frames, 3, 21, 2)).cumsum(2),
        "rater_score": 10 * torch.rand(frames, 3),
        "initial_speed": 14 * torch.rand(frames),
        "rater_len": torch.randint(7, 40, (frames, 3)).clamp_max(21),
    }
    loop = partial(oracle_driving.rater_feedback, **{name: t.numpy() for name, t in inputs.items()})
    return updates(WaymoE2E(), inputs | {"probs": torch.full((frames, modes), 1 / modes)}, args.device), loop


def judge(questions, args):
    inputs = tiny_judge.answers(questions, longest=18)
    tokenizer, network = tiny_judge.load(args.judge)
    loop = partial(tiny_judge.one_by_one, tokenizer, network.to(args.device), *inputs)
    return partial(LingoJudge(args.judge).to(args.device).update, *inputs), loop


def shard(frames, args):
    """Frames with eight images of 290 kB. The file is in the page cache, which is faster than any disk."""
    image = b"\x22\xd0\xd9\x11" + bytes(290_000)  # field 4 of a Frame, and its length
    frame = MESSAGES["E2EDFrame"](frame={"context": {"name": "sequence-001"}})
    frame.frame.MergeFromString(8 * image)
    record = frame.SerializeToString()
    length = struct.pack("<Q", len(record))
    path = args.folder / "val.tfrecord"
    with path.open("wb") as file:
        file.writelines(
            frames * [length, struct.pack("<I", checksum(length)), record, struct.pack("<I", checksum(record))]
        )

    def plain_read():
        with path.open("rb", buffering=0) as file:
            while file.read(2**21):
                pass

    return partial(read_frames, path), plain_read


CASES = [
    *(
        (f"NuScenesPlanning, {protocol}", size, "a NumPy loop", partial(planning, protocol))
        for protocol, sizes in [("uniad", (1, 32, 1024)), ("sparsedrive", (1, 32, 1024)), ("bevplanner", (1, 64))]
        for size in sizes
    ),
    *(
        (f"WaymoE2E, K={modes}", size, "a NumPy loop", partial(rater_feedback, modes))
        for modes, size in [(1, 1), (1, 32), (1, 479), (1, 4790), (64, 1024)]
    ),
    *(("LingoJudge", size, "a pass for each question", judge) for size in (8, 100)),
    *(("Waymo's shards, 2.3 MB a frame", size, "reading the bytes", shard) for size in (40, 400)),
]


def main():
    args = arguments(__doc__, judge={"default": "cross-encoder/ms-marco-MiniLM-L6-v2"})
    print_header("Case", "Samples", "ours, ms", "against", "its ms", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        args.folder = Path(folder)
        for name, size, peer, build in CASES:
            if args.only in name:
                ours, theirs = best_times(*build(size, args), rounds=3, seconds=0.2)
                print_row(name, size, milliseconds(ours), peer, milliseconds(theirs), f"{theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
