"""Number parsing: decimal text with a point or a comma, and nested lists as arrays."""

import re
import reprlib
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from relnet_jax.errors import InputError

_NULL_CELLS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_PLAIN_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
# The mark in 1,234 or 1.234 is either a decimal mark or a thousands separator.
_AMBIGUOUS_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_MAX_MAGNITUDE = float(np.finfo(np.float32).max)
_MINUS_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")


def parse_decimal(text: str) -> float:
    """Parses a number that has a decimal point or a decimal comma, and no thousands separator.

    Raises:
        ValueError: `text` is not a number.
    """
    return float(text.replace(",", "."))


def infer_decimal_marks(cells: Iterable[str]) -> frozenset[str]:
    """Returns the subset of {".", ","} that some cell uses unambiguously as its decimal mark."""
    decimal_marks = set()
    for cell in cells:
        mark = _find_last_mark(cell)
        if (
            mark not in decimal_marks
            and cell.count(mark) == 1
            and not _AMBIGUOUS_DECIMAL.fullmatch(_normalize_cell(cell))
        ):
            decimal_marks.add(mark)
    return frozenset(decimal_marks)


def parse_spreadsheet_number(cell: str, decimal_marks: frozenset[str]) -> float | None:
    """Parses a spreadsheet cell, which may have thousands separators.

    Args:
        cell: The cell's text.
        decimal_marks: The result of `infer_decimal_marks` on all numeric cells of the file.

    Returns:
        The value, or None for a null cell such as "n/a".

    Raises:
        ValueError: `cell` is not a number, overflows float32, or is ambiguous in this file.
    """
    is_plain = decimal_marks == {"."} and _PLAIN_DECIMAL.fullmatch(cell)
    value = float(cell) if is_plain else _parse_formatted_number(cell, decimal_marks)
    if value is not None and abs(value) > _MAX_MAGNITUDE:
        raise ValueError(f"{reprlib.repr(cell)} is out of range")
    return value


def _parse_formatted_number(cell: str, decimal_marks: frozenset[str]) -> float | None:
    text = _normalize_cell(cell)
    if text.lower() in _NULL_CELLS:
        return None
    mark = _find_last_mark(text)
    if _AMBIGUOUS_DECIMAL.fullmatch(text):
        if len(decimal_marks) == 2 or (not decimal_marks and mark == ","):
            raise ValueError(
                f"{cell!r} may have a decimal mark or thousands separator; "
                "append a 0, or remove the separator"
            )
        [mark] = decimal_marks or {mark}
    integer_part, _, fractional_part = text.partition(mark)
    separator = "," if mark == "." else "."
    if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(\{separator}\d{{3}})+", integer_part):
        integer_part = integer_part.replace(separator, "")
    text = f"{integer_part}.{fractional_part}" if fractional_part else integer_part
    if not _PLAIN_DECIMAL.fullmatch(text):
        raise ValueError(f"{reprlib.repr(cell)} is not a number")
    return parse_decimal(text)


def _find_last_mark(text: str) -> str:
    """Returns whichever of "." and "," occurs last in `text`, or "." if neither occurs."""
    return max(".,", key=text.rfind)


def _normalize_cell(cell: str) -> str:
    """Converts to ASCII digits and signs, and removes quotes and space or apostrophe grouping."""
    cell = unicodedata.normalize("NFKC", cell).translate(_MINUS_SIGNS).strip("=\"'")
    return re.sub(r"(?<=\d)[ '\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}\b)", "", cell)


def parse_array(values: ArrayLike, name: str, *shape: int) -> np.ndarray:
    """Converts a data set's field to a float64 array, which may hold non-finite values.

    Args:
        values: Nested numbers or numeric strings.
        name: The field's name, for the error message.
        *shape: The expected shape.

    Raises:
        ValueError: `values` is not numeric, or has a different shape.
    """
    array = np.array(values, np.float64)
    if array.shape != shape:
        raise ValueError(f"{name} has the shape {array.shape}; expected {shape}")
    return array


def parse_finite_array(
    values: ArrayLike, shape: tuple[int, ...], description: str, origin: str
) -> np.ndarray:
    """Converts a user's value to a finite float64 array.

    Args:
        values: Nested numbers or numeric strings.
        shape: The expected shape.
        description: The expected value, such as "four numbers", for the error message.
        origin: The file, entry or parameter that the error message starts with.

    Raises:
        InputError: `values` is not numeric, has a different shape, or is not finite.
    """
    try:
        array = parse_array(values, origin, *shape)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"{origin}: expected {description}, got {_format_values(values)}"
        ) from error
    if not np.isfinite(array).all():
        raise InputError(f"{origin}: every number must be finite, got {_format_values(values)}")
    return array


def _format_values(values: ArrayLike) -> str:
    """Returns a short, single-line repr."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    return " ".join(reprlib.repr(values).split())
