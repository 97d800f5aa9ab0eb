"""Resolves COCO ids to category names and to the user's photos."""

import collections
import itertools
import operator
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from relnet_jax.errors import InputError
from relnet_jax.inputs.json_fields import get_first_field, normalize_fields, normalize_name


class CocoNames(NamedTuple):
    """An annotation file's tables, by normalised id. Either table may be empty."""

    origin: str
    images: dict[str, dict[str, Any]]
    categories: dict[str, dict[str, Any]]


def parse_coco_names(document: Any, origin: str) -> CocoNames:
    """Indexes the tables of `document`, the parsed JSON file named `origin`.

    Raises:
        InputError: A table is malformed, or gives one id two names.
    """
    tables = document if isinstance(document, dict) else {}
    return CocoNames(
        origin,
        # Omni3D uses "file_path".
        _index_by_id(tables.get("images") or [], ("file_name", "file_path"), f"{origin}: images"),
        _index_by_id(tables.get("categories") or [], ("name",), f"{origin}: categories"),
    )


def _index_by_id(entries: Any, name_keys: Sequence[str], origin: str) -> dict[str, dict[str, Any]]:
    """Returns each entry's fields by id, with the first of `name_keys` copied to "name"."""
    example_entry = f'{{"id": 7, "{name_keys[0]}": "..."}}'
    if not isinstance(entries, list):
        raise InputError(f"{origin}: expected a list of {example_entry}")
    table: dict[str, dict[str, Any]] = {}
    for number, entry in enumerate(entries, start=1):
        entry_origin = f"{origin}: entry {number}"
        fields = normalize_fields(entry)
        name = get_first_field(fields, name_keys)
        if "id" not in fields or not isinstance(name, str) or not name.strip():
            raise InputError(f"{entry_origin}: expected {example_entry}")
        entry_id, fields["name"] = normalize_id(fields["id"], entry_origin), normalize_name(name)
        if (first_name := table.setdefault(entry_id, fields)["name"]) != fields["name"]:
            raise InputError(f"{entry_origin}: the id {entry_id} is already used by {first_name}")
    return table


def normalize_id(value: Any, origin: str) -> str:
    """Returns an id as a string, so that 7, 7.0 and "7" compare equal.

    Raises:
        InputError: `value` is neither an integer nor a non-blank string. The message starts
            with `origin`.
    """
    if isinstance(value, str) and value.strip():
        return normalize_name(value)
    # Exports from float arrays write the id 7 as 7.0.
    if type(value) is int or (type(value) is float and value.is_integer()):
        return str(int(value))
    raise InputError(f"{origin}: an id must be an integer or a string, got {value!r:.40}")


class ImageIdMatcher:
    """Matches photos to image ids one to one, and rejects ambiguous matches.

    A candidate pair has a matching file name. Its score is the number of trailing directory names
    that also match.
    """

    def __init__(
        self, photos: Sequence[Path], result_ids: Sequence[str], names: CocoNames, origin: str
    ) -> None:
        """Matches `photos` to the ids in `names.images` or, if that is empty, to `result_ids`."""
        self._result_ids, self._names, self._origin = result_ids, names, origin
        self._scores_by_photo = self._score_candidates(photos)
        self._scores_by_id: dict[str, dict[Path, int]] = collections.defaultdict(dict)
        for photo, scores in self._scores_by_photo.items():
            for image_id in _find_best_keys(scores):
                self._scores_by_id[image_id][photo] = scores[image_id]

    def _score_candidates(self, photos: Sequence[Path]) -> dict[Path, dict[str, int]]:
        images = self._names.images
        if not images and len(photos) == len(self._result_ids) == 1:
            return {photos[0]: dict.fromkeys(self._result_ids, 0)}
        candidates_by_name = collections.defaultdict(list)
        for image_id in images or self._result_ids:
            name = images[image_id]["name"] if images else image_id
            path = PurePosixPath(name.replace("\\", "/"))
            candidates_by_name[path.name].append((image_id, path.parent.parts))
        scores_by_photo = {}
        for photo in photos:
            path = PurePosixPath(normalize_name(photo.absolute().as_posix()))
            aliases = {path.name} if images else _list_aliases(path)
            scores_by_photo[photo] = {
                image_id: _count_common_suffix(directories, path.parent.parts)
                for alias in sorted(aliases)
                for image_id, directories in candidates_by_name.get(alias, [])
            }
        return scores_by_photo

    def get_image_id(self, photo: Path) -> str:
        """Returns the id of `photo`, or raises `InputError` if it has no unique match."""
        image_ids = _find_best_keys(self._scores_by_photo[photo])
        if not image_ids and self._names.images:
            raise InputError(
                f'{photo}: no image in {self._names.origin} has the "file_name" {photo.name}; '
                "add an entry, or rename the photo"
            )
        if not image_ids:
            examples = ", ".join(self._result_ids[:3]) or "none"
            raise InputError(
                f"{photo}: no image_id in {self._origin} (such as {examples}) is this photo's name "
                "or number; set `coco_names` to a COCO file that lists it, even with no detections"
            )
        image_id, *other_ids = image_ids
        hint = 'set `coco_names` to a COCO file with distinct "file_name"s, directories included'
        if other_ids:
            raise InputError(
                f"{photo}: the ids {image_id} and {other_ids[0]} of {self._origin} both match; "
                f"{hint}"
            )
        best_photos = _find_best_keys(self._scores_by_id[image_id])
        if best_photos != [photo]:
            other_photo = next(path for path in best_photos if path != photo)
            raise InputError(
                f"{photo}: image_id {image_id} of {self._origin} also matches {other_photo}; {hint}"
            )
        return image_id


def _list_aliases(photo: PurePosixPath) -> set[str]:
    """Returns the file name, the stem, and a numeric stem without its leading zeros."""
    unpadded_stem = str(int(photo.stem)) if photo.stem.isdecimal() else photo.stem
    return {photo.name, photo.stem, unpadded_stem}


def _count_common_suffix(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, reversed(first), reversed(second))))


def _find_best_keys[Key](scores: dict[Key, int]) -> list[Key]:
    max_score = max(scores.values(), default=0)
    return [key for key, score in scores.items() if score == max_score]
