"""Reads a camera matrix, and the photo size that it is for, from text or JSON."""

import re
import unicodedata
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from relnet_jax.errors import InputError
from relnet_jax.files import MB, PathLike, read_json, read_text
from relnet_jax.inputs.json_fields import get_first_field, normalize_fields
from relnet_jax.inputs.numbers import parse_decimal, parse_finite_array

MAX_FILE_BYTES = 10 * MB

_MATRIX_LAYOUT = "[[fx, 0, cx], [0, fy, cy], [0, 0, 1]]"
_PINHOLE_KEYS = ("fx", "fy", "cx", "cy")
_WIDTH_KEYS = ("width", "image_width", "w")
_HEIGHT_KEYS = ("height", "image_height", "h")
_SIZE_KEYS = ("k_size", "image_size", "resolution", "size")
_MAX_SIDE = 10**6
_TOKEN = re.compile(r'[^\s,;"\[\]]+')
_DECIMAL_COMMA_TOKEN = re.compile(r'(?:[^\s,;"\[\]]|(?<=\d),(?=\d))+')
# 1,529 is ambiguous. 1,000 is the matrix's last entry, and 529,500 is too large for pixels.
_THOUSANDS = re.compile(r"[1-9],(?!000)\d{3}")


class Intrinsics(NamedTuple):
    """A camera matrix in pixels, and the photo width and height that it is for, if stated."""

    K: Float[np.ndarray, "3 3"]
    size: tuple[int, int] | None = None


def read_intrinsics(path: PathLike) -> Intrinsics:
    """Reads a camera matrix.

    Args:
        path: A `.json` file, or a text file of nine numbers in row-major order.

    Returns:
        K, and the size if a JSON file states one.

    Raises:
        InputError: The file is unreadable, or does not hold a pinhole camera matrix.
    """
    origin = str(path)
    if PurePath(path).suffix.lower() != ".json":
        return Intrinsics(validate_pinhole_matrix(_read_text_matrix(path), origin))
    document = read_json(path, MAX_FILE_BYTES)
    if not isinstance(document, dict):
        return Intrinsics(parse_json_matrix(document, origin))
    fields = normalize_fields(document)
    # Calibration files may also have a lower-case "k", for the distortion coefficients.
    if "K" in document:
        values = document["K"]
    elif all(key in fields for key in _PINHOLE_KEYS):
        fx, fy, cx, cy = (fields[key] for key in _PINHOLE_KEYS)
        values = [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]
    elif "k" in fields:
        values = fields["k"]
    else:
        raise InputError(f'{path}: expected the key "K", or "fx", "fy", "cx" and "cy"')
    return Intrinsics(parse_json_matrix(values, origin), parse_size_fields(fields, origin))


def parse_json_matrix(values: Any, origin: str) -> Float[np.ndarray, "3 3"]:
    """Like `validate_pinhole_matrix`, but also accepts a flat list in row-major order."""
    is_flat = isinstance(values, list) and len(values) == 9
    rows = [values[:3], values[3:6], values[6:]] if is_flat else values
    return validate_pinhole_matrix(rows, origin)


def parse_size_fields(fields: dict[str, Any], origin: str) -> tuple[int, int] | None:
    """Returns the width and height in normalised JSON `fields`, or None. See `validate_size`."""
    size = [get_first_field(fields, keys) for keys in (_WIDTH_KEYS, _HEIGHT_KEYS)]
    # Some tools write zero for an unknown size.
    if any(size):
        return validate_size(size, origin)
    size = get_first_field(fields, _SIZE_KEYS)
    return validate_size(size, origin) if isinstance(size, list) else None


def validate_size(size: Any, origin: str) -> tuple[int, int]:
    """Returns `size` as two positive integers, or raises an `InputError` that names `origin`."""
    sides = parse_finite_array(size, (2,), "a width and a height", origin)
    if ((sides < 1) | (sides > _MAX_SIDE) | (sides % 1 != 0)).any():
        raise InputError(
            f"{origin}: width and height must be integers from 1 to {_MAX_SIDE}, "
            f"got {sides[0]:g} and {sides[1]:g}"
        )
    return int(sides[0]), int(sides[1])


def _read_text_matrix(path: PathLike) -> ArrayLike:
    # NFKC converts the full-width digits and punctuation of East Asian keyboards.
    text = unicodedata.normalize("NFKC", read_text(path, MAX_FILE_BYTES))
    lines = [line.partition("#")[0] for line in text.splitlines()]
    # If the other delimiters already separate nine numbers, commas between digits are decimal.
    has_decimal_commas = len(_DECIMAL_COMMA_TOKEN.findall(" ".join(lines))) == 9
    token_pattern = _DECIMAL_COMMA_TOKEN if has_decimal_commas else _TOKEN
    values = [
        _parse_matrix_entry(token, f"{path}: line {line_number}")
        for line_number, line in enumerate(lines, start=1)
        for token in token_pattern.findall(line)
    ]
    if len(values) != 9:
        raise InputError(
            f"{path}: found {len(values)} numbers; expected the nine of {_MATRIX_LAYOUT}, "
            "with a point as the decimal mark and no thousands separators"
        )
    return np.reshape(values, (3, 3))


def _parse_matrix_entry(token: str, origin: str) -> float:
    if ("," in token and "." in token) or _THOUSANDS.fullmatch(token):
        raise InputError(
            f"{origin}: {token[:20]!r} may have a thousands separator; "
            "write numbers like 1234.5, with a point as the decimal mark"
        )
    try:
        return parse_decimal(token)
    except ValueError as error:
        raise InputError(
            f"{origin}: {token[:20]!r} is not a number; start titles and comments with #"
        ) from error


def validate_pinhole_matrix(values: ArrayLike, origin: str) -> Float[np.ndarray, "3 3"]:
    """Returns `values` as a camera matrix, or raises an `InputError` that starts with `origin`."""
    K = parse_finite_array(values, (3, 3), f"the matrix {_MATRIX_LAYOUT}", origin)
    if K[2, :2].any() and not K[:2, 2].any():
        raise InputError(f"{origin}: the matrix is transposed; expected {_MATRIX_LAYOUT}")
    if not np.allclose([K[1, 0], *K[2]], [0, 0, 0, 1], atol=1e-6):
        raise InputError(f"{origin}: expected the matrix {_MATRIX_LAYOUT}, got {K.tolist()}")
    if min(K[0, 0], K[1, 1]) <= 0:
        raise InputError(f"{origin}: focal lengths must be positive, got {K[0, 0]:g}, {K[1, 1]:g}")
    if abs(K[0, 1]) > K[0, 0] / 10:
        raise InputError(
            f"{origin}: a skew of {K[0, 1]:g} is implausible; expected {_MATRIX_LAYOUT}"
        )
    return K
