"""Escapes control characters, which a terminal would execute, in names taken from user files."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any, TextIO

# C0 except tab and newline, DEL and C1.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_control_characters(text: str) -> str:
    r"""Returns `text` with each control character, except tab and newline, written as `\xNN`."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


class EscapingStream:
    """Wraps a text stream and escapes the control characters passed to `write`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(escape_control_characters(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def escape_stdout() -> Iterator[None]:
    """Escapes control characters in everything printed to `sys.stdout` inside the context."""
    original = sys.stdout
    sys.stdout = wrapper = EscapingStream(original)
    try:
        yield
    finally:
        # A stream installed inside the context, as on joining other hosts, stays in effect.
        if sys.stdout is wrapper:
            sys.stdout = original
