"""TFRecord framing, archives, folders and tabular text: what the formats' readers share."""

import gzip
import io
import struct
import tarfile
import zipfile

import numpy as np
import pytest

from trajmetrics.readers import archives
from trajmetrics.readers.archives import read_members
from trajmetrics.readers.folders import files_at
from trajmetrics.readers.tabular import read_table
from trajmetrics.readers.tfrecord import checksum, read_records


def framed(*payloads):
    parts = [part for payload in payloads for part in (struct.pack("<Q", len(payload)), payload)]
    return b"".join(part + struct.pack("<I", checksum(part)) for part in parts)


def packed(kind, members):
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    else:
        with tarfile.open(fileobj=buffer, mode=kind) as archive:
            for name, content in members.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "file").write_bytes(content)
        return tmp_path / "file"

    return save


def test_records(saved):
    assert checksum(b"123456789") == 0xC78AB0E5
    whole = framed(b"first", b"", b"third")
    assert list(read_records(saved(whole))) == [b"first", b"", b"third"]
    for content, cause in [
        (whole[:-1], "record 3 is truncated"),
        (whole[:25], "record 2 is truncated"),
        (whole.replace(b"third", b"thirD"), "record 3 has a wrong checksum"),
        (b"", "not an uncompressed TFRecord"),
        (gzip.compress(whole), "not an uncompressed TFRecord"),
    ]:
        with pytest.raises(ValueError, match=f"file: {cause}"):
            list(read_records(saved(content)))


@pytest.mark.parametrize("kind", ["zip", "w", "w:gz"])
def test_archives(saved, kind, monkeypatch):
    noise = np.random.default_rng(0).bytes(3000)
    whole = packed(kind, {"./a/one": b"1", "a/._one": b"clutter", "__MACOSX/x": b"clutter", "../two": noise})
    assert [content for _, content in read_members(saved(whole))] == [b"1", noise]
    with pytest.raises(ValueError, match="file: the archive is truncated"):
        list(read_members(saved(whole[: len(whole) // 2])))
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 2000)
    with pytest.raises(ValueError, match="unpacks to more than the limit"):
        list(read_members(saved(whole)))


def test_gzip_and_bare_files(saved):
    for content in (b"abc", gzip.compress(b"abc")):
        assert [member for _, member in read_members(saved(content))] == [b"abc"]
    whole = packed("w:gz", {"one": b"1"})
    with pytest.raises(ValueError, match="damaged"):
        list(read_members(saved(whole[:-8] + bytes(4) + whole[-4:])))


def test_folders(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    for name in ("10.npz", "2.NPZ", "sub/1.npz", "._2.npz", "notes.txt"):
        (tmp_path / name).touch()
    assert [file.name for file in files_at(tmp_path, r".*\.npz", "arrays")] == ["2.NPZ", "10.npz", "1.npz"]
    with pytest.raises(ValueError, match="holds no tables"):
        files_at(tmp_path, r".*\.csv", "tables")


@pytest.mark.parametrize(
    "text",
    [
        "track_id,x\n007,1.5\nNA,-2\n",
        "\ufeffMy run;\r\n\r\nTrack ID;X\r\n007;1,5\r\n;\r\n\r\nNA;-2\r\n",
        'x\ttrack_id\t\n"1.5"\t007\t\n -2 \tNA\t',
    ],
)
def test_tables_as_they_are_saved(saved, text):
    table = read_table(saved(text.encode()), ("track_id", "x"), is_text=lambda name: name != "x")
    assert (table.text("track_id"), table.numbers("x").tolist()) == (["007", "NA"], [1.5, -2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('id,x\n\na,1\nb,"1,234"\n', "line 4: x is '1,234'"),
        ("id,x\na,1\nb", "line 3: 'b' has 1 cells"),
        ("id,x,X\na,1,2\n", "two columns are named x"),
        ("id,y\na,1\n", "no column named x; found: id, y"),
    ],
)
def test_doubtful_tables_are_refused(saved, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_table(saved(text.encode()), ("id", "x")).numbers("x")
