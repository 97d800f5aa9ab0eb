"""Pickles as Python 2 wrote them: text and array data as byte strings, and NumPy's old names."""

import io
import pickle
import struct


class Unicode(str):
    """Marks a Python 2 `unicode` string, the type of all text loaded from MATLAB files."""


class _Pickler(pickle._Pickler):
    def save_byte_string(self, value):
        raw = value.encode() if isinstance(value, str) else value
        if self.proto == 0:
            self.write(pickle.STRING + repr(raw)[1:].encode() + b"\n")
        elif len(raw) < 256:
            self.write(pickle.SHORT_BINSTRING + bytes([len(raw)]) + raw)
        else:
            self.write(pickle.BINSTRING + struct.pack("<i", len(raw)) + raw)
        self.memoize(value)

    def save_global(self, value, name=None):
        module = value.__module__.replace("numpy._core", "numpy.core")
        self.write(pickle.GLOBAL + f"{module}\n{value.__name__}\n".encode())
        self.memoize(value)

    dispatch = pickle._Pickler.dispatch | {
        str: save_byte_string,
        bytes: save_byte_string,
        Unicode: pickle._Pickler.save_str,
    }


def dumps(value, protocol=0):
    file = io.BytesIO()
    _Pickler(file, protocol).dump(value)
    return file.getvalue()
