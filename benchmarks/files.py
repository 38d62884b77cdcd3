"""Scoring generated files of the real size, beside the usual way of merely reading them.

Each figure is taken in a fresh process, after its imports. Unix only. It writes up to 1.2 GB at a time to a temporary
folder. `--scale 10` makes the files ten times as large.
"""

import json
import os
import tempfile
from pathlib import Path

import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet
from generated_files import tables, write_nuscenes, write_waymo
from processes import measure
from timing import arguments, print_header, print_row

HERE = Path(__file__).resolve().parent
TIMED = """
import json, sys, time
sys.path.insert(0, {here!r})
import numpy, pyarrow.csv, pyarrow.parquet, generated_files
import trajmetrics.scoring.formats.points, trajmetrics.scoring.formats.waymo
from trajmetrics.cli import main
from trajmetrics.readers.tfrecord import read_records
from pathlib import Path
pyarrow.set_cpu_count({threads})
start = time.{clock}()
{code}
Path({out!r}).write_text(json.dumps(time.{clock}() - start))
"""
PROTOBUF_LOOP = """
for record in read_records(next(Path("validation").iterdir())):
    tracks = generated_files.WAYMO["Scenario"].FromString(record).tracks
    numpy.array([[(s.x, s.y, s.length, s.width, s.heading, s.vx, s.vy, s.valid) for s in t.states] for t in tracks])
"""
# The devkit does this, and the same for eleven more tables, before it indexes them.
LOAD_ANNOTATIONS = """
rows = json.load(open("v1.0-trainval/sample_annotation.json"))
index = {row["token"]: i for i, row in enumerate(rows)}
"""
SCENES = 294  # in a shard of the validation split


def timed(code, threads, clock="process_time"):
    """Seconds, and peak megabytes."""
    here, out = str(HERE), "seconds.json"
    peak = measure("-c", TIMED.format(here=here, threads=threads, clock=clock, code=code, out=out))[2]
    return json.loads(Path(out).read_text()), int(peak)


def command(line):
    return f"main({line.split()!r})"


def waymo(args):
    shards = max(2, round(4 * args.scale))
    write_waymo(Path(), shards, SCENES)
    usual, score = timed(PROTOBUF_LOOP, args.threads)[0] * shards, "score a.binproto --truth validation"
    name = f"Waymo, {shards * SCENES:,} scenes"
    seconds, peak = timed(command(score), args.threads)
    yield f"{name}: {shards * SCENES / seconds:.0f} a second", usual, seconds, peak, "200 a second, 2 GB"
    seconds, peak = timed(command(f"{score} --workers 0"), args.threads, "perf_counter")
    yield f"{name}, {os.cpu_count()} workers, by the clock", usual, seconds, peak, "-"
    compare = command("compare a.binproto b.binproto --truth validation")
    yield f"{name}, compare with mAP", 2 * usual, *timed(compare, args.threads), "-"


def nuscenes(args):
    annotations = round(1_166_187 * args.scale)
    write_nuscenes(Path(), annotations, 9041)
    usual, ours = (
        timed(LOAD_ANNOTATIONS, args.threads)[0],
        timed(command("score submission.json --truth ."), args.threads),
    )
    yield f"nuScenes, {annotations:,} annotations", usual, *ours, "0.33x of all the devkit's loading"


def table(args):
    rows = round(10**7 * args.scale)
    pred, truth = tables(rows)
    shuffled = pred.take(pyarrow.compute.sort_indices(pred["x"]))
    csv, parquet = pyarrow.csv.write_csv, pyarrow.parquet.write_table
    for name, contents, write, read in [
        ("CSV", (pred, truth), csv, "pyarrow.csv.read_csv"),
        ("parquet", (pred, truth), parquet, "pyarrow.parquet.read_table"),
        ("parquet of one mode and 12 steps", tables(rows, 1, 12), parquet, "pyarrow.parquet.read_table"),
        ("CSV in random order", (shuffled, truth), csv, "pyarrow.csv.read_csv"),
    ]:
        write(contents[0], "pred.csv")
        write(contents[1], "truth.csv")
        usual = timed(f"{read}('pred.csv'), {read}('truth.csv')", args.threads)[0]
        yield f"{rows:,} rows, {name}", usual, *timed(command("score pred.csv --truth truth.csv"), args.threads), "2x"


def main():
    args = arguments(__doc__, scale={"type": float, "default": 1})
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    os.environ["PYTHONPATH"] = str(HERE.parent)
    print_header("Files", "reading alone, CPU s", "ours, CPU s", "ratio", "ours, peak MB", "goal")
    for rows in (waymo, nuscenes, table):
        if args.only in rows.__name__:
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                for name, usual, ours, peak, goal in rows(args):
                    print_row(name, f"{usual:.2f}", f"{ours:.2f}", f"{ours / usual:.2f}x", peak, goal)


if __name__ == "__main__":
    main()
