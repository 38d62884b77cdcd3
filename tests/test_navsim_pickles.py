import lzma
import os
import pickle
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest

from trajmetrics.readers.pickles import Record, load_pickle


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.fixture
def load(tmp_path):
    def through_a_file(data, *args):
        (tmp_path / "a.pkl").write_bytes(data)
        return load_pickle(tmp_path / "a.pkl", *args)

    return through_a_file


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_numpy_values_come_back(load, protocol):
    grid = np.arange(24.0).reshape(2, 3, 4)
    arrays = [
        grid,
        grid.T,
        grid.transpose(1, 0, 2),
        grid[:, ::2],
        grid[:0],
        grid > 3,
        np.array(7),
        np.array(["a", "é"]),
    ]
    arrays += [np.array([None, "a"]), grid.astype(">i2"), grid.astype("f2")]
    scalars = [np.float32(1.5), np.int64(-3), np.bool_(True), np.str_("TYPE_VEHICLE"), np.str_("")]
    loaded = load(pickle.dumps(OrderedDict(arrays=arrays, scalars=scalars, dtype=np.dtype("f4")), protocol))
    assert [(a.tolist(), a.shape, a.dtype.name) for a in loaded["arrays"]] == [
        (a.tolist(), a.shape, a.dtype.name) for a in arrays
    ]
    assert [(value, type(value)) for value in loaded["scalars"]] == [(value, type(value)) for value in scalars]
    assert np.dtype(loaded["dtype"]) == np.float32


@pytest.mark.parametrize("module", [b"numpy.core", b"numpy._core"])
def test_either_numpy_may_have_written_it(load, module):
    data = pickle.dumps([np.arange(3), np.float64(2)], 2).replace(b"numpy._core", b"numpy.core")
    array, scalar = load(data.replace(b"numpy.core", module))
    assert (array.tolist(), scalar) == ([0, 1, 2], 2)


def test_nothing_named_is_run(load, tmp_path):
    with pytest.raises(ValueError, match=r"a\.pkl .*mkdir"):
        load(pickle.dumps(Call(os.mkdir, (str(tmp_path / "made"),))))
    data = pickle.dumps([Call(os.mkdir, (str(tmp_path / "made"),)), SimpleNamespace(x=1)])
    called, plain = load(data, {f"{os.mkdir.__module__}.mkdir": Record, "types.SimpleNamespace": Record})
    assert (called.args, plain.x, type(plain).__name__) == ((str(tmp_path / "made"),), 1, "SimpleNamespace")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(("dtype", "data"), [("O", [1]), ("O", b"12345678" * 9), ("f8", b"1")])
def test_an_array_whose_data_does_not_fit_is_refused(load, dtype, data):
    make, arguments, _ = np.zeros(1).__reduce__()
    with pytest.raises(ValueError, match="does not match its shape"):
        load(pickle.dumps(Call(make, arguments, (1, (9,), np.dtype(dtype), False, data))))


def test_compressed_and_damaged_files(load):
    plain = pickle.dumps(bytes(5000))
    assert load(lzma.compress(plain)) == bytes(5000)
    with pytest.raises(ValueError, match="limit of 4,000 bytes"):
        load(lzma.compress(plain), None, 4000)
    for data in (lzma.compress(plain)[:-9], plain[:-9], b"", b"token,score\n", pickle.dumps(np.zeros(1, "f4,f4"))):
        with pytest.raises(ValueError, match="cannot be read as a pickle"):
            load(data)
