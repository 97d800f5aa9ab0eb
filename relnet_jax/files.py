"""Size-limited reads, atomic writes and directory locks, on local and `gs://` paths."""

import contextlib
import io
import json
import os
import pathlib
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import charset_normalizer
import filelock
import numpy as np
from etils import epath
from PIL import Image

from relnet_jax.errors import InputError

PathLike = str | os.PathLike[str]

MB = 10**6
MAX_LABEL_BYTES = 4000 * MB  # For a whole data set's annotations or detections.

_LOCK = ".lock"
_COMMIT_LOCK = ".relnet-commit.lock"
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]


@contextlib.contextmanager
def attribute_errors_to(path: PathLike) -> Iterator[None]:
    """Re-raises an `OSError` with `path` as its filename, in place of none or a temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def write_atomically(path: PathLike, content: bytes) -> None:
    """Writes `content` to `path` atomically, creating the parent directory if necessary.

    Raises:
        OSError: The write failed. An existing file at `path` is unchanged.
    """
    with stage_files({path: content}) as commit:
        commit()


@contextlib.contextmanager
def stage_files[Target: PathLike](contents: Mapping[Target, bytes]) -> Iterator[Callable[[], None]]:
    """Writes `contents` to temporary files, so that a failed write changes no target path.

    Args:
        contents: The bytes of each target path. Missing directories are created.

    Yields:
        A function that renames the temporary files to their targets, in the order of `contents`.
        Temporary files that were not renamed are removed on exit.

    Raises:
        OSError: A write or rename failed. Its `filename` is the target path.
    """
    # The name is independent of the target's, which may already have the maximum length.
    temporary_paths = {
        path: epath.Path(path).with_name(f".{uuid.uuid4().hex}.partial") for path in contents
    }

    def commit() -> None:
        for path, temporary_path in list(temporary_paths.items()):
            with attribute_errors_to(path):
                temporary_path.replace(path)
            del temporary_paths[path]

    try:
        for path, temporary_path in temporary_paths.items():
            temporary_path.parent.mkdir(parents=True, exist_ok=True)
            with attribute_errors_to(path):
                _write_durably(temporary_path, contents[path])
        yield commit
    finally:
        for temporary_path in temporary_paths.values():
            with contextlib.suppress(OSError):
                temporary_path.unlink(missing_ok=True)


def _write_durably(path: epath.Path, content: bytes) -> None:
    if is_remote(path):
        path.write_bytes(content)
        return
    with pathlib.Path(path).open("xb") as file:
        file.write(content)
        file.flush()
        # Without this, a power failure after the rename can leave the target empty.
        os.fsync(file.fileno())


def write_json(path: PathLike, value: Any) -> None:
    """Writes `value` atomically as strict JSON. Raises `ValueError` for NaN or infinity."""
    write_atomically(path, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode())


def check_size(origin: object, size: int, limit: int) -> None:
    """Raises an `InputError` that starts with `origin` if `size` exceeds `limit`, in bytes."""
    if size > limit:
        raise InputError(f"{origin}: has {size / MB:,.0f} MB; the limit is {limit / MB:,.0f} MB")


def get_size(path: PathLike) -> int:
    """Returns the size of a file in bytes."""
    # For a local file, etils looks up the owner's user name and raises KeyError if there is none.
    return epath.Path(path).stat().length if is_remote(path) else pathlib.Path(path).stat().st_size


def read_prefix(path: PathLike, byte_count: int) -> bytes:
    """Returns the first `byte_count` bytes of a file, or all of a shorter one."""
    with epath.Path(path).open("rb") as file:
        content = file.read(byte_count)
    assert isinstance(content, bytes)
    return content


def read_bytes(path: PathLike, limit: int | None = None) -> bytes:
    """Reads a whole file.

    Args:
        path: A local or remote file.
        limit: The maximum size in bytes, which is checked before reading.

    Raises:
        InputError: The file is unreadable or exceeds `limit`.
    """
    try:
        if limit:
            check_size(path, get_size(path), limit)
            if not is_remote(path) and pathlib.Path(path).is_char_device():
                raise InputError(f"{path}: a device, not a file")
        return epath.Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except InputError:
        raise
    except ValueError as error:  # A NUL or a lone surrogate in `path`.
        raise InputError(f"{str(path)!r}: not a valid path ({error})") from error


def read_text(path: PathLike, limit: int | None = None) -> str:
    """Returns the text of `read_text_and_encoding`."""
    return read_text_and_encoding(path, limit)[0]


def read_text_and_encoding(path: PathLike, limit: int | None = None) -> tuple[str, str]:
    """Reads a UTF-8, UTF-16 or Windows-1252 text file.

    Args:
        path: A local or remote file.
        limit: The maximum size in bytes.

    Returns:
        The text without its byte order mark, and the name of its Python codec.

    Raises:
        InputError: The file is unreadable, exceeds `limit`, or is in none of these encodings.
    """
    # The library's statistics are unreliable on a few words among numbers, so they neither reject
    # nor rank: the first encoding that decodes the file is used.
    matches = charset_normalizer.from_bytes(
        read_bytes(path, limit), threshold=1e9, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    if not matches:
        raise InputError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding))
    return str(match), match.encoding


def read_json(path: PathLike, limit: int | None = None) -> Any:
    """Reads a JSON file.

    Raises:
        InputError: The file is unreadable, exceeds `limit` bytes, or is not valid JSON.
    """
    content = read_bytes(path, limit)
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error})") from error


def read_versioned_json(
    directory: PathLike, name: str, kind: str, version: int, keys: Sequence[str]
) -> dict[str, Any]:
    """Reads the manifest `name` in `directory`. See `check_version` for the other arguments.

    Raises:
        InputError: The manifest is missing or unreadable, or fails `check_version`.
    """
    path = epath.Path(directory) / name
    if not path.exists():
        cause = f"it has no {name}" if path.parent.exists() else "no such directory"
        raise InputError(f"{directory}: not a {kind} ({cause})")
    return check_version(read_json(path), path, kind, version, keys)


def check_version(
    content: Any, path: PathLike, kind: str, version: int, keys: Sequence[str]
) -> dict[str, Any]:
    """Checks the format version and the required keys of a parsed JSON document.

    Args:
        content: The document.
        path: Its file, for error messages.
        kind: What it should describe, such as "scene", for error messages.
        version: The supported `format_version`.
        keys: The required top-level keys.

    Returns:
        `content`, unchanged.

    Raises:
        InputError: The version differs, or a key is missing.
    """
    stored_version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(stored_version, int) and stored_version > version:
        raise InputError(f"{path}: format version {stored_version} needs a newer relnet-jax")
    if stored_version != version or any(key not in content for key in keys):
        raise InputError(f"{path}: damaged; it does not describe a {kind}")
    return content


def write_array(path: PathLike, array: np.ndarray) -> None:
    """Writes `array` atomically in `.npy` format."""
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    write_atomically(path, file.getvalue())


def read_array(path: PathLike) -> np.ndarray:
    """Reads a `.npy` file. Pickled objects are rejected."""
    return np.load(io.BytesIO(read_bytes(path)), allow_pickle=False)


def encode_png(pixels: np.ndarray) -> bytes:
    """Encodes `pixels`, `[height, width]` or `[height, width, channels]`, as PNG."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=3)
    return file.getvalue()


def get_cache_root() -> pathlib.Path:
    """Returns the local directory for data that can be recomputed or downloaded again."""
    default = pathlib.Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")) / "relnet-jax"
    return pathlib.Path(os.environ.get("RELNET_CACHE", default)).expanduser()


def is_remote(path: PathLike) -> bool:
    """Returns whether `path` is a URL, such as `gs://bucket/key`."""
    return "://" in os.fspath(path)


def require_empty_directory(directory: PathLike) -> None:
    """Raises `InputError` unless `directory` does not exist or contains only hidden files."""
    path = epath.Path(directory)
    if path.exists() and (
        not path.is_dir() or any(not entry.name.startswith(".") for entry in path.iterdir())
    ):
        raise InputError(
            f"{directory}: already holds something else; choose a new or empty directory"
        )


@contextlib.contextmanager
def lock_directory(directory: PathLike) -> Iterator[Callable[[], None]]:
    """Acquires exclusive write access to a directory.

    A local directory uses a file lock, which is released when the process exits. If this call
    creates the directory and it stays empty, it is removed. Buckets have no locks, so they use a
    token: the last writer wins, and the previous owner's next check fails.

    Args:
        directory: A local directory or a bucket prefix.

    Yields:
        A function that checks ownership, to be called before each critical write.

    Raises:
        InputError: Another process holds the lock. The yielded function raises it too.
    """
    locked_error = InputError(f"{directory}: another relnet process is writing here")
    if is_remote(directory):
        token_path, token = epath.Path(directory) / _LOCK, uuid.uuid4().bytes
        write_atomically(token_path, token)

        def check_ownership() -> None:
            if read_bytes(token_path) != token:
                raise locked_error

        yield check_ownership
        return
    path = pathlib.Path(directory)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(FileExistsError):
            path.mkdir(parents=True)
            stack.callback(_remove_if_empty, path)
        is_new_lock = not os.path.lexists(path / _LOCK)
        try:
            stack.enter_context(_hold_lock(path / _LOCK, blocking=False, should_unlink=is_new_lock))
        except filelock.Timeout as error:
            raise locked_error from error
        yield lambda: None


def lock_commits(directory: PathLike) -> contextlib.AbstractContextManager[None]:
    """Serialises short check-then-write sections in `directory`. Buckets have no locks."""
    if is_remote(directory):
        return contextlib.nullcontext()
    return _hold_lock(pathlib.Path(directory) / _COMMIT_LOCK, blocking=True, should_unlink=True)


@contextlib.contextmanager
def _hold_lock(path: pathlib.Path, blocking: bool, should_unlink: bool) -> Iterator[None]:
    with filelock.FileLock(path, blocking=blocking):
        try:
            yield
        finally:
            # Unlinking before the release is safe: filelock retries if it locks an unlinked file.
            if should_unlink:
                with contextlib.suppress(OSError):
                    path.unlink()


def _remove_if_empty(directory: pathlib.Path) -> None:
    with contextlib.suppress(OSError):
        directory.rmdir()
