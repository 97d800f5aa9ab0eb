"""Infers a 3D model's class from its name or path."""

import re
from pathlib import PurePath

# In priority order: "desk chair" is a chair, "sofa table" a table, "sofa bed" a sofa.
_SYNONYMS = {
    "chair": {"chair", "armchair", "recliner"},
    "desk": {"desk", "workstation"},
    "table": {"table"},
    "sofa": {"sofa", "couch", "couche", "settee", "loveseat", "sectional"},
    "bed": {"bed", "bunk", "bunkbed", "daybed"},
    "television": {"television", "tv", "monitor"},
}
# A name with one of these tokens has no class: "desk lamp", "TV stand", "pool table".
_EXCLUDED_TOKENS = {
    *("lamp", "light", "fan", "clock", "remote", "mat", "tray", "set", "antenna"),
    *("stand", "cabinet", "unit", "shelf", "bedside", "night", "ottoman", "footstool"),
    *("pool", "billiard", "football", "tennis", "changing", "baby", "deck", "beach"),
}
CLASSES = tuple(sorted(_SYNONYMS))


def _tokenize_name(name: str) -> set[str]:
    """Splits `snake_case`, `camelCase` or plain text into lowercase tokens without a final s."""
    tokens = (token.lower() for token in re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", name))
    return {token.removesuffix("s") for token in tokens}


def _is_excluded(name: str) -> bool:
    return bool(_tokenize_name(name) & _tokenize_name(" ".join(_EXCLUDED_TOKENS)))


def classify_name(name: str) -> str | None:
    """Returns the first class with a synonym in `name`; None if none, or if it is excluded."""
    matching_labels = [
        label for label, synonyms in _SYNONYMS.items() if synonyms & _tokenize_name(name)
    ]
    return matching_labels[0] if matching_labels and not _is_excluded(name) else None


def classify_path(path: PurePath) -> str | None:
    """Returns the class of a model file, or None.

    Tries a parent directory whose name is a single token, then the file name, then the full name of
    its directory.
    """
    for directory in path.parents:
        if len(_tokenize_name(directory.name)) == 1 and (label := classify_name(directory.name)):
            return label
    if _is_excluded(path.stem):
        return None
    return classify_name(path.stem) or classify_name(path.parent.name)
