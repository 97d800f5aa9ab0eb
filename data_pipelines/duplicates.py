"""Detects a photo that is in two splits, by the content of its stored image."""

import hashlib
from collections.abc import Iterable, Sequence

from data_pipelines.parallel_loading import LoadResult, SkippedPhoto
from relnet_jax.errors import InputError

_REASON = "is also in another split"


def compute_image_digest(image: bytes) -> str:
    """Hashes a stored image. It has no metadata, so copies with different tags are equal."""
    return hashlib.sha256(image).hexdigest()[:32]


class DuplicateDetector:
    """Compares each photo with those of earlier splits.

    Args:
        allows_duplicates: Whether to keep a duplicate with a warning, as a published split needs.
        skip_bad: Otherwise, whether to skip it rather than to raise.
    """

    def __init__(self, allows_duplicates: bool, skip_bad: bool) -> None:
        self._allows_duplicates, self._skip_bad = allows_duplicates, skip_bad
        self._first_occurrences: dict[str, tuple[str, str]] = {}

    def add_photos(self, split: str, digests_and_names: Iterable[Sequence[str]]) -> None:
        """Registers the photos of a finished shard of `split`."""
        for digest, name in digests_and_names:
            self._first_occurrences.setdefault(digest, (split, name))

    def check_photo(self, split: str, result: LoadResult) -> LoadResult:
        """Returns `result`, with a warning or as skipped if another split has its image.

        Raises:
            InputError: The photo is a duplicate, which may be neither kept nor skipped.
        """
        if isinstance(result, SkippedPhoto):
            return result
        name, digest = result.photo.name, compute_image_digest(result.photo.image)
        first_split, first_name = self._first_occurrences.get(digest, (split, name))
        if first_split == split:
            return result
        if self._allows_duplicates:
            return result._replace(warnings=[*result.warnings, (_REASON, name)])
        if self._skip_bad:
            return SkippedPhoto(_REASON, name)
        raise InputError(
            f"{name}: is the same photo as {first_name}, so it is in both {first_split} and "
            f"{split}. Remove one, or to skip this one, set `skip_bad`"
        )
