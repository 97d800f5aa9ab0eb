"""TFRecord framing without TensorFlow, whose import takes longer than preparing a small set.

A record is an 8-byte length, its masked CRC-32C, the content, and its masked CRC-32C. Training
logs use this module too, so it must not depend on the `train` extra.
"""

import hashlib
from collections.abc import Iterator
from typing import IO, Any

import google_crc32c
from etils import epath

from relnet_jax import files
from relnet_jax.errors import InputError

_LENGTH_BYTES, _CHECKSUM_BYTES = 8, 4
HEADER_BYTES = _LENGTH_BYTES + _CHECKSUM_BYTES


def _compute_checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    return masked.to_bytes(_CHECKSUM_BYTES, "little")


def frame_record(record: bytes) -> bytes:
    """Returns `record` with its length and checksums, ready to append to a TFRecord file."""
    length = len(record).to_bytes(_LENGTH_BYTES, "little")
    return b"".join([length, _compute_checksum(length), record, _compute_checksum(record)])


def make_corruption_error(path: files.PathLike, offset: int) -> InputError:
    """Returns the error for a damaged record at byte `offset` of the file `path`."""
    return InputError(f"{path}: the record at byte {offset} is corrupt")


def _read_length(file: IO[Any], path: files.PathLike, offset: int) -> int:
    length = file.read(_LENGTH_BYTES)
    if file.read(_CHECKSUM_BYTES) != _compute_checksum(length):
        raise make_corruption_error(path, offset)
    return int.from_bytes(length, "little")


def _read_content(file: IO[Any], path: files.PathLike, offset: int, length: int) -> bytes:
    record = file.read(length)
    if file.read(_CHECKSUM_BYTES) != _compute_checksum(record):
        raise make_corruption_error(path, offset)
    return record


def _scan_headers(file: IO[Any], path: files.PathLike) -> Iterator[tuple[int, int]]:
    """Yields each record's offset and length, with `file` positioned at its content."""
    offset, file_size = 0, files.get_size(path)
    while offset < file_size:
        file.seek(offset)
        length = _read_length(file, path, offset)
        end = offset + HEADER_BYTES + length + _CHECKSUM_BYTES
        if end > file_size:
            raise InputError(f"{path}: truncated in the record at byte {offset}")
        yield offset, length
        offset = end


def read_record(path: files.PathLike, offset: int) -> bytes:
    """Returns the record at byte `offset`. Raises `InputError` if a CRC does not match."""
    with epath.Path(path).open("rb") as file:
        file.seek(offset)
        return _read_content(file, path, offset, _read_length(file, path, offset))


def read_offsets(path: files.PathLike) -> list[int]:
    """Returns each record's byte offset. Raises `InputError` if the framing is damaged."""
    with epath.Path(path).open("rb") as file:
        return [offset for offset, _ in _scan_headers(file, path)]


def read_records(path: files.PathLike) -> Iterator[tuple[int, bytes]]:
    """Yields each record's byte offset and content. Raises `InputError` if one is damaged."""
    with epath.Path(path).open("rb") as file:
        for offset, length in _scan_headers(file, path):
            yield offset, _read_content(file, path, offset, length)


def hash_records(path: files.PathLike) -> tuple[str, list[int]]:
    """Returns the SHA-256 of the concatenated records, and their byte offsets."""
    digest, offsets = hashlib.sha256(), []
    for offset, record in read_records(path):
        digest.update(record)
        offsets.append(offset)
    return digest.hexdigest(), offsets
