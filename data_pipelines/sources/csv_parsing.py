"""Reads the header and rows of CSV files that are handwritten or exported from spreadsheets."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from relnet_jax import files
from relnet_jax.errors import InputError

MAX_TABLE_BYTES = 1000 * files.MB
_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 30
_MAX_CELL_LENGTH = 4096  # In a known column. No file system has longer paths.
_SENTINEL = "\ud800"  # A lone surrogate, which no decoded text contains.
_OPEN_QUOTE_MESSAGE = "a quote is not closed, so later rows would be lost; close or remove it"
_MIN_NUMBERS_PER_ROW = 6  # A centre and a size.
_NUMERIC_CELL = re.compile(r"[\s\"+-]*\d[\d.,eE+-]*[\s\"]*")
# What text in other code pages becomes as Windows-1252, and Western languages do not contain.
_MOJIBAKE = re.compile(
    r"""
    [À-ÿ]{4} | (?<!\w)[À-ÿ]{3}(?!\w) | ^[^\x00-\x7f]{2,}$ | [ƒˆ˜†‡‰]  # Non-Latin scripts.
    | [^\W\d][¡-¨ª-¬¯±-³µ¶¸-¿][^\W\d] | [À-ÿ][³¹¿¾] | [a-z]¹ | ³[^\W\d]  # Polish, Slovak.
    | [ùì][a-z] | øí | ^[ -~öüç]*ý | ^[ -~]*[aeiouöü]þ  # Czech and Turkish.
    | [a-z][ŠŽŸ‚„] | [a-z]”[^\W\d] | Ã[\xa0-¿]  # DOS, classic Mac OS, and UTF-8 lines.
    """,  # noqa: RUF001
    re.VERBOSE,
)


class Row(NamedTuple):
    """A row's one-based line number, and its non-empty cells by column name."""

    line_number: int
    cells: dict[str, str]


def read_rows(path: Path, known_columns: Collection[str]) -> tuple[list[str], Iterator[Row]]:
    """Reads a CSV file, skipping title lines above the header, comments and empty rows.

    Args:
        path: The file.
        known_columns: The lower-case names that identify the header. Rows keep only these columns.

    Returns:
        All normalised column names, and a lazy iterator over the rows.

    Raises:
        InputError: The file is unreadable, has no header or repeats a column. The iterator raises
            it for a malformed row, or a cell in an unsupported encoding.
    """
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: save the sheet as CSV")
    text, encoding = files.read_text_and_encoding(path, MAX_TABLE_BYTES)
    text = text.rstrip("\x1a\x00")
    header_line, delimiter = _find_header(text, known_columns, path)
    records = _iterate_records(text, header_line, delimiter, path)
    columns = [_normalize_column_name(cell) for cell in next(records)[1]]
    if duplicates := [name for name in known_columns if columns.count(name) > 1]:
        raise InputError(f"{path}: two columns are named {duplicates[0]}")

    def iterate_rows() -> Iterator[Row]:
        for line_number, cells in records:
            cells = [cell.strip() for cell in cells]
            if not any(cells) or (cells[0].startswith("#") and not any(cells[3:])):
                continue
            named_cells = dict(zip(columns, cells, strict=False)).items()
            if all(_normalize_column_name(cell) == name for name, cell in named_cells):
                continue  # Concatenated files repeat the header.
            if any(cells[len(columns) :]):
                raise InputError(
                    f"{path}: line {line_number}: has {len(cells)} cells for {len(columns)} "
                    f"columns; quote any cell that contains {delimiter!r}"
                )
            known_cells = {
                name: cell for name, cell in named_cells if cell and name in known_columns
            }
            row = Row(line_number, known_cells)
            _check_cells(row, encoding, path)
            yield row

    return columns, iterate_rows()


def _check_cells(row: Row, encoding: str, path: Path) -> None:
    for column, cell in row.cells.items():
        if len(cell) > _MAX_CELL_LENGTH:
            raise InputError(
                f"{path}: line {row.line_number}: {column} has {len(cell)} characters; "
                f"the limit is {_MAX_CELL_LENGTH}"
            )
        if encoding == "cp1252" and not cell.isascii() and _MOJIBAKE.search(cell):
            raise InputError(
                f"{path}: line {row.line_number}: {column} is {cell[:40]!r} in Windows-1252, so "
                "the file likely has another encoding, such as Windows-1251 or Windows-1250; "
                "save it as UTF-8"
            )


def _normalize_column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell[:_MAX_CELL_LENGTH].strip(' \t"#\ufeff\xa0').lower())


def _find_header(text: str, known_columns: Collection[str], path: Path) -> tuple[int, str]:
    """Returns the line number and the delimiter that yield the most known column names."""
    lines = itertools.islice(io.StringIO(text, newline=""), _MAX_HEADER_LINE)
    match_counts = {
        (line_number, delimiter): sum(
            _normalize_column_name(cell) in known_columns for cell in line.split(delimiter)
        )
        for line_number, line in enumerate(lines, 1)
        for delimiter in _DELIMITERS
    }
    if max(match_counts.values(), default=0) < 2:
        examples = ", ".join(list(known_columns)[:5])
        raise InputError(f"{path}: no header line; expected columns such as {examples}")
    return max(match_counts, key=match_counts.__getitem__)


def _iterate_records(
    text: str, first_line: int, delimiter: str, path: Path
) -> Iterator[tuple[int, list[str]]]:
    """Yields the first line number and the raw cells of each record from `first_line` on."""
    lines = itertools.islice(io.StringIO(text, newline=""), first_line - 1, None)
    # The reader returns the final sentinel as a record of its own, unless a quote is still open.
    # Its strict mode is unsuitable: it rejects a space after a closing quote.
    lines_and_sentinel = itertools.chain(lines, [_SENTINEL])
    reader = csv.reader(lines_and_sentinel, delimiter=delimiter, skipinitialspace=delimiter != "\t")
    line_number = first_line
    try:
        for cells in reader:
            next_line_number = first_line + reader.line_num
            if cells == [_SENTINEL]:
                return
            if next_line_number > line_number + 1:
                if any(_contains_rows(cell, delimiter) for cell in cells):
                    raise InputError(f"{path}: line {line_number}: {_OPEN_QUOTE_MESSAGE}")
                cells[-1] = cells[-1].removesuffix(_SENTINEL)
            yield line_number, cells
            line_number = next_line_number
    except csv.Error as error:
        is_multiline = first_line + reader.line_num > line_number + 1
        cause = _OPEN_QUOTE_MESSAGE if is_multiline else error
        raise InputError(f"{path}: line {line_number}: {cause}") from error


def _contains_rows(cell: str, delimiter: str) -> bool:
    """Returns whether a stray quote has made later rows part of `cell`."""
    lines = cell.removesuffix(_SENTINEL).strip().splitlines()
    parts = (part for line in lines for part in line.split(delimiter))
    number_count = sum(bool(_NUMERIC_CELL.fullmatch(part)) for part in parts)
    return len(lines) > 1 and (cell.endswith(_SENTINEL) or number_count >= _MIN_NUMBERS_PER_ROW)
