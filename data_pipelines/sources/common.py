"""Directory checks and split names that several readers share."""

import re
from collections.abc import Container
from pathlib import Path

from relnet_jax.errors import InputError

SPLITS = ("train", "val", "test")
SPLIT_ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
# Browsers and file managers append " (1)", " - Copy", " copy 2" or " 2" to the name of a copy.
_SPLIT_SUFFIX = re.compile(
    rf"(?:^|[\s_.-])({'|'.join([*SPLITS, *SPLIT_ALIASES])})(?: ?\(\d+\)| (?:- )?copy| \d+)*\.[a-z]"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def require_dataset_directory(path: Path, marker_name: str, dataset_name: str) -> None:
    """Checks that `path` is the root directory of a data set.

    Args:
        path: The directory.
        marker_name: A file or subdirectory that identifies the data set.
        dataset_name: The data set's name, for the error message.

    Raises:
        InputError: `path` is not a directory, or does not contain `marker_name`.
    """
    if not path.is_dir():
        cause = "not a directory; unpack archives first" if path.exists() else "no such directory"
        raise InputError(f"{path}: {cause}")
    if not (path / marker_name).exists():
        raise InputError(f"{path}: has no {marker_name}; expected a directory of {dataset_name}")


def parse_split_suffix(path: Path) -> str | None:
    """Returns the split that ends a file name such as `rooms_train (1).json`, or None."""
    matches = _SPLIT_SUFFIX.findall(path.name.lower())
    return SPLIT_ALIASES.get(matches[-1], matches[-1]) if matches else None


def infer_split(path: Path) -> str:
    """Infers the split of a label file that states none from the words of its name.

    Args:
        path: A file with a name such as `a_test.csv`, `test_objects.csv` or `ObjectsTest2.csv`.

    Returns:
        The split that ends the name, else the only one in it, else "train".

    Raises:
        InputError: The name contains several splits, and ends in none.
    """
    if split := parse_split_suffix(path):
        return split
    # Except at the end of a name, "valid" is more likely an adjective.
    words = {word.lower() for word in _WORD.findall(path.stem)} - {"valid"}
    splits = sorted({SPLIT_ALIASES.get(word, word) for word in words} & {*SPLITS})
    if len(splits) > 1:
        raise InputError(
            f"{path}: its name contains {' and '.join(splits)}; rename it, or add a split column"
        )
    return splits[0] if splits else "train"


def get_expected_splits(listed_splits: Container[str]) -> list[str]:
    """Returns train and test, which are required, and val if it is in `listed_splits`."""
    return [split for split in SPLITS if split != "val" or split in listed_splits]
