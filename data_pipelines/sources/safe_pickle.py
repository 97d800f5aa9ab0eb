"""Unpickles data sets' label files through an allowlist, so that they cannot execute code."""

import codecs
import io
import pickle
import pickletools
import re
from pathlib import Path
from typing import Any

import numpy as np

from relnet_jax import files
from relnet_jax.errors import translate_read_errors

_MAX_PICKLE_BYTES = 200 * files.MB


class _Dtype:
    """Replaces `np.dtype`, whose `__setstate__` does not validate its input."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biufSU]\d{1,4}", code):
            raise ValueError(f"arrays of the type {code!r} are not allowed")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])

    def decode_buffer(self, data: str | bytes) -> np.ndarray:
        return np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, self.dtype)


class _Array:
    """Replaces `np.ndarray`, and accepts only a `_Dtype`."""

    def __init__(self, *_: object) -> None:
        self.array = np.zeros(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        self.array = dtype.decode_buffer(data).reshape(shape, order="F" if is_fortran else "C")

    def __array__(self, dtype: Any = None, copy: object = None) -> np.ndarray:
        return np.array(self.array, dtype)

    def __iter__(self) -> Any:
        return iter(self.array.tolist())


def _rebuild_array(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return dtype.decode_buffer(data).reshape(shape, order=order)


_ALLOWED_GLOBALS: dict[str, Any] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: dtype.decode_buffer(data)[0].item(),
    "numpy.core.numeric._frombuffer": _rebuild_array,
    "_codecs.encode": lambda text, _: codecs.encode(text, "latin-1"),
    "builtins.bytes": lambda: b"",
    "builtins.str": None,  # Only as the unused default of a defaultdict.
    "collections.defaultdict": lambda *_: {},
    "collections.OrderedDict": dict,
}


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        qualified_name = f"{module}.{name}".replace("._core.", ".core.")
        qualified_name = qualified_name.replace("__builtin__", "builtins")
        if qualified_name not in _ALLOWED_GLOBALS:
            raise ValueError(f"it references {module}.{name}; only plain data is allowed")
        return _ALLOWED_GLOBALS[qualified_name]


def _validate_sizes(content: bytes) -> None:
    """Checks lengths and memo indices, for which the unpickler allocates memory up front."""
    # `genops` raises `ValueError` for a length that exceeds the remaining content.
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name in ("PUT", "LONG_BINPUT", "FRAME") and (argument or 0) > len(content):
            raise ValueError(f"{opcode.name} {argument} exceeds its size of {len(content)} bytes")


def read_pickle(path: Path) -> Any:
    """Reads a Python 2 or 3 pickle of lists, dictionaries, strings, numbers and NumPy arrays.

    Returns:
        The unpickled value. Its arrays are array-like; convert them with `np.array`.

    Raises:
        InputError: The file is unreadable, or references a global outside the allowlist.
    """
    content = files.read_bytes(path, _MAX_PICKLE_BYTES)
    with translate_read_errors(path, "pickle"):
        _validate_sizes(content)
        return _DataUnpickler(io.BytesIO(content), encoding="latin-1").load()


def decode_text(value: object) -> str:
    """Returns a pickled string as `str`, decoding bytes as the unpickler does."""
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
