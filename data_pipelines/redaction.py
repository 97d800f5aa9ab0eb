"""Keeps absolute paths, which reveal user and directory names, out of a prepared data set."""

import hashlib
import re

# An identifier is a path, or a label file's name, a colon and a path.
_IDENTIFIER_DIRECTORY = re.compile(r"(?:^|(?<=:))(?:[A-Za-z]:)?[/\\].*[/\\]", re.DOTALL)
# Directory names may contain spaces, so a match extends to the last separator before ": ". It
# continues over a ": " that is inside a directory name, unless another path starts there.
_MESSAGE_DIRECTORY = re.compile(
    r"""(?<![^\s'"(\[:]) (?:[A-Za-z]:|\.\.)? [/\\]
    (?: (?: (?!:\s)[^/\\] | :\s(?=[^/\\:]*[^/\\:\s'"(][/\\]) )* [/\\] )+""",
    re.VERBOSE,
)


def redact_identifier(identifier: str) -> str:
    """Replaces the directory of an absolute path with its hash, so distinct paths stay distinct."""

    def hash_directory(match: re.Match[str]) -> str:
        directory = match[0].replace("\\", "/").encode(errors="surrogatepass")
        return hashlib.sha256(directory).hexdigest()[:12] + "/"

    return _IDENTIFIER_DIRECTORY.sub(hash_directory, identifier)


def redact_message(message: str) -> str:
    """Reduces each path in `message` that is absolute or starts with `..` to its file name."""
    return _MESSAGE_DIRECTORY.sub("", message)
