"""Loading a pickle of plain data. It runs no code, not even numpy's, whose constructors trust their input."""

import io
import mmap
import pickle
import pickletools
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tokmap.errors import TokMapError, os_errors
from tokmap.interop.convert_job import Dtype, damaged


class _Dtype:
    """Stands in for `numpy.dtype`, and knows only numbers."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biufc][0-9]{1,2}", code):
            raise ValueError(f"an array of {code!r}, which are not numbers")
        self.dtype: Dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class PickledArray:
    """Stands in for `numpy.ndarray`. Only bytes at hand make its `array`, never a stated shape."""

    array: Any = None

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, shape, dtype, fortran, data = state
        self.array = _from_buffer(data, dtype, shape, "F" if fortran else "C").array


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> PickledArray:
    result = PickledArray()
    result.array = np.frombuffer(data, dtype.dtype).reshape(shape, order=order)
    return result


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype.dtype).item()


_STAND_INS: dict[tuple[str, str], Callable[..., Any]] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): PickledArray,
    ("numpy.core.multiarray", "_reconstruct"): PickledArray,
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    # Protocol 2 has no bytes, and spells them as these calls.
    ("_codecs", "encode"): lambda text, _: str.encode(text, "latin-1"),
    ("__builtin__", "bytes"): lambda: b"",
}


class _Unpickler(pickle.Unpickler):
    """An unpickler that puts harmless stand-ins for the few classes that it knows, and refuses all others."""

    def __init__(self, file: io.BufferedReader, path: Path) -> None:
        super().__init__(file)
        self._path = path

    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get((module.replace("numpy._core", "numpy.core"), name))
        if stand_in is None:
            raise TokMapError(
                f"{self._path}: loading it would run {module}.{name}, and tokmap runs no code from a pickle. "
                "If you trust the file, load it yourself and give the ids to TokMapWriter.add_docs."
            )
        return stand_in


def load_plain(path: Path) -> Any:
    """The containers, numbers, strings and `PickledArray`s in a file."""
    with os_errors(path), path.open("rb") as file:
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                _screen(data)
            return _Unpickler(file, path).load()
        except (TokMapError, OSError):
            raise
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise damaged(path, f"not a pickle of plain data ({error or type(error).__name__})") from error


def _screen(data: Any) -> None:
    """Check every length and index first: the unpickler allocates what they ask for before it looks."""
    with warnings.catch_warnings(action="ignore"):  # of bad escapes in damaged strings
        for opcode, argument, position in pickletools.genops(data):
            if opcode.name in ("PUT", "LONG_BINPUT", "FRAME") and (argument or 0) > len(data):
                raise ValueError(f"{opcode.name} {argument:,} at byte {position:,} exceeds the file")
    if data.tell() < len(data):
        raise ValueError(f"{len(data) - data.tell():,} more bytes follow the first pickle, and would be lost")
