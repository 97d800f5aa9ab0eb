"""Checks that an output replaces only an earlier output of the same command."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from etils import epath

from relnet_jax import files
from relnet_jax.errors import InputError
from relnet_jax.scene import EXPORT_SUFFIXES
from relnet_jax.scene.integrity import is_export

_HEADER_BYTES = 10 * files.MB
# Appended to NAME, these give the files that accompany the table NAME.md.
_TABLE_SUFFIXES = (
    *(".json", ".tex", "_differences.json"),
    *("_curves.png", "_precision_recall.png", "_sheet.jpg"),
)


def require_replaceable[Output: (Path, epath.Path)](
    paths: Iterable[Output], is_own_output: Callable[[Output], bool], overwrite: bool = True
) -> None:
    """Checks that writing `paths` would replace only earlier outputs of the same command.

    Args:
        paths: The files that the command will write.
        is_own_output: Recognises an earlier output. It is called on non-empty files only.
        overwrite: Whether earlier outputs and empty files may be replaced.

    Raises:
        InputError: A path exists and may not be replaced.
    """
    for path in paths:
        if not path.exists():
            continue
        if path.is_dir() or (files.get_size(path) and not is_own_output(path)):
            raise InputError(
                f"{path}: exists, and this command did not write it; "
                "move it, or choose another output path"
            )
        if not overwrite:
            raise InputError(f"{path}: exists; set `overwrite` to replace it")


def match_header(pattern: bytes) -> Callable[[files.PathLike], bool]:
    """Builds a predicate for `require_replaceable`.

    Args:
        pattern: A regular expression, in which `.` also matches a newline.

    Returns:
        A function that tests whether `pattern` matches at the start of a file's first 10 MB.
    """
    return lambda path: bool(re.match(pattern, files.read_prefix(path, _HEADER_BYTES), re.DOTALL))


def require_table_replaceable(directory: epath.Path, name: str, title: str) -> None:
    """Checks that writing a table would replace only an earlier version of it.

    Args:
        directory: The output directory.
        name: The stem of the table's files.
        title: The heading that identifies the table's Markdown file.

    Raises:
        InputError: `NAME.md` has another heading, or an accompanying file exists without it.
    """
    markdown_path = directory / f"{name}.md"
    require_replaceable([markdown_path], match_header(re.escape(f"# {title}\n".encode())))
    companion_paths = (directory / (name + suffix) for suffix in _TABLE_SUFFIXES)
    require_replaceable(companion_paths, lambda _: markdown_path.exists())


def require_demo_replaceable(directory: Path) -> None:
    """Checks that the demo would replace only its own earlier outputs.

    Args:
        directory: The demo's output directory.

    Raises:
        InputError: Another file has the name of one of the demo's outputs.
    """
    scene_names = "truth.png", *(f"scene{suffix}" for suffix in EXPORT_SUFFIXES)
    require_replaceable((directory / name for name in scene_names), is_export)
    require_replaceable([directory / "metrics.json"], match_header(rb'\{\n "objects": .*"unary": '))
