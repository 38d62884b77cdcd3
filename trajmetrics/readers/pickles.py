"""Reading pickles without running anything that they name.

A pickle is a program: it names functions and calls them. Here each name is looked up in an allow-list of stand-ins
that only hold data, and any other name is refused. NumPy's own constructors are not on the list, because they trust
their arguments with raw memory.
"""

from __future__ import annotations

import io
import lzma
import math
import os
import pickle
import re
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

MAX_UNPACKED_BYTES = 2**30
_XZ_MAGIC = b"\xfd7zXZ\x00"


class Record:
    """The stand-in for an object of any class, under that class's name.

    Its attributes are the pickled ones, and `args` holds the arguments if the pickle called the class.
    """

    args: tuple[Any, ...] = ()

    def __init__(self, *args: Any) -> None:
        self.args = args


def load_pickle(
    path: str | os.PathLike[str],
    stand_ins: Mapping[str, Callable[..., Any]] | None = None,
    max_unpacked_bytes: int = MAX_UNPACKED_BYTES,
) -> Any:
    """The contents of a pickle, plain or compressed with xz. No code that the file names is imported or run.

    Python's containers, strings and numbers are read, and NumPy's arrays and scalars of numbers, strings or objects,
    whichever NumPy wrote them. An array may be of a subclass of `ndarray`, and a bare dtype is an object that
    `numpy.dtype` accepts.

    Args:
        path: The file.
        stand_ins: Further names to allow, as `"module.name"`. Each maps to `Record`, or to a function that is called
            in its place and must be harmless whatever its arguments are. `"package.*"` stands for all of a package.
        max_unpacked_bytes: The most that a compressed file may unpack to; by default 1 GiB.

    Raises:
        ValueError: If the file is damaged, unpacks to too much, or names anything else.

    Examples:
        >>> import fractions, pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "half.pkl")
        ...     _ = path.write_bytes(pickle.dumps({"share": fractions.Fraction(1, 2)}))
        ...     type(load_pickle(path, {"fractions.Fraction": Record})["share"]).__name__
        'Fraction'
    """
    with open(path, "rb") as file:
        try:
            stream = _unpacked(file, max_unpacked_bytes) if file.peek().startswith(_XZ_MAGIC) else file
            return _Unpickler(stream, {**_ALLOWED, **(stand_ins or {})}).load()
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise ValueError(f"{path} cannot be read as a pickle: {str(error) or type(error).__name__}.") from None


def _unpacked(file: IO[bytes], limit: int) -> IO[bytes]:
    decompressor = lzma.LZMADecompressor(memlimit=MAX_UNPACKED_BYTES)
    data = decompressor.decompress(file.read(), limit + 1)
    if len(data) > limit:
        raise ValueError(f"it unpacks to more than the limit of {limit:,} bytes")
    if not decompressor.eof:
        raise ValueError("it is cut short")
    return io.BytesIO(data)


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], allowed: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(stream)
        self.allowed = allowed

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        stand_in = self.allowed.get(full_name) or self.allowed.get(f"{module.partition('.')[0]}.*")
        if stand_in is None:
            raise ValueError(f"it names {full_name!r}, which is not plain data and is never run")
        # A new object each time: a pickle can set attributes on whatever it is given.
        return type(name, (Record,), {}) if stand_in is Record else lambda *args: stand_in(*args)


class _Dtype:
    """Only the type code and byte order are taken from the file, not the sizes and flags that NumPy would believe."""

    __slots__ = ("dtype",)

    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[biufcSUO]\d+", code):
            raise ValueError(f"it holds an array of type {code!r}, which is not of numbers, strings or objects")
        self.dtype = np.dtype("O" if code[0] == "O" else code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    """Pickle fills an array in place after it was made, so only a subclass can check what goes in."""

    __slots__ = ()

    def __setstate__(self, state: Any) -> None:
        _, shape, described, fortran_order, data = state
        dtype = _real_dtype(described)
        kind, item_size = (list, 1) if dtype.hasobject else (bytes, dtype.itemsize)
        if self.size or type(data) is not kind or len(data) != math.prod(map(int, shape)) * item_size:
            raise ValueError("an array's data does not match its shape")
        super().__setstate__((1, shape, dtype, fortran_order, data))


def _real_dtype(described: Any) -> np.dtype:
    if type(described) is not _Dtype:
        raise ValueError("an array has no dtype")
    return described.dtype


def _from_buffer(data: bytes, described: _Dtype, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    if type(data) not in (bytes, bytearray):
        raise ValueError("an array's data is not bytes")
    values = np.frombuffer(data, _real_dtype(described))
    return values.reshape(shape, order=order) if axes is None else values.reshape(shape).transpose(axes)


def _scalar(described: _Dtype, data: bytes) -> Any:
    dtype = _real_dtype(described)
    return np.frombuffer(data, dtype)[0] if dtype.itemsize else dtype.type()


_ALLOWED: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": Record,  # only ever an argument of _reconstruct
    # Protocol 2 has no bytes.
    "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),
    "__builtin__.bytes": lambda: b"",
}
for _core in ("numpy.core", "numpy._core"):
    _ALLOWED[f"{_core}.multiarray._reconstruct"] = lambda *_: _Array(0)
    _ALLOWED[f"{_core}.multiarray.scalar"] = _scalar
    _ALLOWED[f"{_core}.numeric._frombuffer"] = _from_buffer
