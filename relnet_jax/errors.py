"""The errors that the command prints as one line."""

import contextlib
from collections.abc import Iterator


class InputError(ValueError):
    """A file, directory or setting is unusable. The message names it and the cause."""


class UnusablePhotoError(Exception):
    """A photo has a known defect of its data set. The arguments are the reason and the file."""


class Interrupted(Exception):
    """A signal stopped training, after a checkpoint."""


@contextlib.contextmanager
def translate_read_errors(origin: object, format_name: str) -> Iterator[None]:
    """Converts any exception inside the context, since parsers raise every type on corrupt files.

    Args:
        origin: The path or name of the input that is being read.
        format_name: What the input should be, such as "image".

    Raises:
        InputError: Naming `origin`, `format_name` and the original cause.
    """
    try:
        yield
    except (InputError, UnusablePhotoError):
        raise
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        cause = " ".join(cause.split())[:300] or type(error).__name__
        raise InputError(f"{origin}: not a readable {format_name} ({cause})") from error
