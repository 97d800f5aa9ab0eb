"""Assigns output files to photos, given the files that are already in the output directory."""

import collections
import contextlib
import functools
import hashlib
import itertools
import os
import unicodedata
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from relnet_jax import files
from relnet_jax.errors import InputError
from relnet_jax.inputs.json_fields import normalize_name
from relnet_jax.scene import Scene
from relnet_jax.scene.integrity import is_damaged, is_export
from relnet_jax.scene.provenance import Source, read_source

_SUFFIXES_WITH_SOURCE = ".json", ".png"
_MAX_NAME_BYTES = 255

type FileVersion = tuple[int, int, int] | None  # Inode, size and modification time; None if absent.


class SceneFiles(NamedTuple):
    """A snapshot of the output files that share one stem, taken when the batch started.

    Attributes:
        paths: The output path for each suffix.
        versions: The version of each of `paths`.
        existing: The files whose names match `paths`, ignoring case and Unicode normalisation.
        sources: The provenance stored in `existing`. Empty unless all are outputs of a batch.
    """

    paths: dict[str, Path]
    versions: list[FileVersion]
    existing: list[Path]
    sources: list[Source]

    def find_pending_suffixes(self, source: Source) -> list[str]:
        """Finds the outputs that have to be written.

        Args:
            source: The provenance of the requested scene.

        Returns:
            The suffixes of the missing and damaged outputs.

        Raises:
            InputError: An existing file has a different provenance.
        """
        for stored_source in self.sources:
            if stored_source != source:
                cause = "with a different model, boxes or options"
                if stored_source.photo_sha256 != source.photo_sha256:
                    cause = f"from a different {source.photo}"
                raise InputError(
                    f"{self.existing[0]}: was predicted {cause}; set `overwrite` to replace it"
                )
        return [
            suffix for suffix, path in self.paths.items() if not path.exists() or is_damaged(path)
        ]

    def write_scene(self, scene: Scene, suffixes: Sequence[str]) -> None:
        """Writes outputs. If one of them cannot be written, none is replaced.

        Args:
            scene: The scene to export.
            suffixes: The keys of `paths` to write.

        Raises:
            InputError: Another process has changed one of `paths` since the snapshot.
            OSError: A write failed.
        """
        # The JSON is renamed first and a PNG last, so their sources differ if that is interrupted.
        ordered_suffixes = sorted(suffixes, key=lambda suffix: suffix.endswith(".png"))
        contents = {self.paths[suffix]: scene.encode(suffix) for suffix in ordered_suffixes}
        directory = self.paths[ordered_suffixes[0]].parent
        with files.stage_files(contents) as commit, files.lock_commits(directory):
            for path, version in zip(self.paths.values(), self.versions, strict=True):
                if _get_version(path) != version:
                    raise InputError(
                        f"{path}: changed during prediction, so it was not replaced; "
                        "retry, or choose another output directory"
                    )
            commit()


def compute_source(photo: Path, settings_sha256: str) -> Source:
    """Computes the provenance of a photo's scene.

    Args:
        photo: The photo file to hash.
        settings_sha256: Digest of the model, the boxes and the options.

    Returns:
        The provenance. A pipe can be read only once, so its digest is random and matches no output.

    Raises:
        InputError: `photo` cannot be read.
    """
    try:
        digest = hashlib.sha256(uuid.uuid4().bytes)
        if photo.is_file() or not photo.exists():
            with photo.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256")
    except OSError as error:
        raise InputError(f"{photo}: {error.strerror}") from error
    return Source(normalize_name(photo.name), digest.hexdigest(), settings_sha256)


def assign_output_files(
    photos: Mapping[Path, Path], output_directory: Path, suffixes: Sequence[str]
) -> dict[Path, SceneFiles]:
    """Assigns each photo a unique stem, reusing its stem from an earlier batch if it has one.

    Args:
        photos: Maps each photo to its subdirectory of `output_directory`.
        output_directory: The root of the outputs.
        suffixes: The suffixes of one scene's files.

    Returns:
        The output files of each photo, in the order of `photos`.
    """
    groups: dict[Path, dict[str, list[Path]]] = collections.defaultdict(dict)
    for photo, subdirectory in photos.items():
        stem_key = _fold_name(_truncate_stem(photo.stem, suffixes))
        groups[output_directory / subdirectory].setdefault(stem_key, []).append(photo)
    assigned: dict[Path, SceneFiles] = {}
    for directory, photos_by_stem in groups.items():
        allocator = _StemAllocator(directory, suffixes, set(photos_by_stem))
        for stem_photos in photos_by_stem.values():
            assigned |= allocator.assign_stems(stem_photos)
    return {photo: assigned[photo] for photo in photos}


class _StemAllocator:
    """Allocates stems in one directory. Numbered stems avoid the photos' own `reserved_stems`."""

    def __init__(self, directory: Path, suffixes: Sequence[str], reserved_stems: set[str]) -> None:
        self._directory, self._suffixes, self._reserved_stems = directory, suffixes, reserved_stems
        self._get_snapshot = functools.cache(self._take_snapshot)
        # Versions are recorded with the listing, so that any later change is detected.
        self._listing: dict[str, dict[Path, FileVersion]] = collections.defaultdict(dict)
        for path in directory.iterdir() if directory.is_dir() else ():
            self._listing[_fold_name(path.name)][path] = _get_version(path)

    def assign_stems(self, photos: Sequence[Path]) -> dict[Path, SceneFiles]:
        """Distributes STEM, STEM-2 and so on among `photos`, which all have the stem STEM."""
        stem = photos[0].stem
        candidates = self._generate_candidates(stem)
        previous_outputs = [
            next(candidates),
            *itertools.takewhile(lambda outputs: outputs.existing, candidates),
        ]
        assigned = _match_by_content(photos, previous_outputs)
        # An edited photo keeps its stem, so that its stale scene does not appear to be current.
        stale_by_name = collections.defaultdict(list)
        for outputs in previous_outputs:
            if outputs.sources and outputs not in assigned.values():
                stale_by_name[outputs.sources[0].photo].append(outputs)
        unused = (outputs for outputs in self._generate_candidates(stem) if not outputs.existing)
        for photo in photos:
            if photo not in assigned:
                stale_outputs = stale_by_name[normalize_name(photo.name)]
                assigned[photo] = stale_outputs.pop(0) if stale_outputs else next(unused)
        return assigned

    def _generate_candidates(self, stem: str) -> Iterator[SceneFiles]:
        yield self._get_snapshot(_truncate_stem(stem, self._suffixes))
        for counter in itertools.count(2):
            numbered_stem = _truncate_stem(stem, self._suffixes, f"-{counter}")
            if _fold_name(numbered_stem) not in self._reserved_stems:
                yield self._get_snapshot(numbered_stem)

    def _take_snapshot(self, stem: str) -> SceneFiles:
        paths = {suffix: self._directory / (stem + suffix) for suffix in self._suffixes}
        matches = {path: self._listing.get(_fold_name(path.name), {}) for path in paths.values()}
        existing = list(itertools.chain.from_iterable(matches.values()))
        # On a case-insensitive file system, a path can exist under a different listed name.
        versions = [
            listed_versions.get(path, _get_version(path)) if listed_versions else None
            for path, listed_versions in matches.items()
        ]
        return SceneFiles(paths, versions, existing, _read_sources(existing))


def _match_by_content(
    photos: Sequence[Path], previous_outputs: Sequence[SceneFiles]
) -> dict[Path, SceneFiles]:
    """Matches photos to outputs by digest, since photos in two directories can share a name."""
    outputs_by_source = collections.defaultdict(list)
    for outputs in previous_outputs:
        if outputs.sources:
            outputs_by_source[outputs.sources[0]._replace(settings_sha256="")].append(outputs)
    if not outputs_by_source or len(photos) == len(previous_outputs) == 1:
        return {}
    assigned = {}
    for photo in photos:
        # An unreadable photo is reported later, when its job is read.
        with contextlib.suppress(InputError):
            if matches := outputs_by_source.get(compute_source(photo, "")):
                assigned[photo] = matches.pop(0)
    return assigned


def _read_sources(paths: Sequence[Path]) -> list[Source]:
    """Returns the sources stored in `paths`, or none if any file is not an output of a batch."""
    sources = []
    for path in paths:
        is_output = is_export(path)
        if is_output and path.suffix.lower() in _SUFFIXES_WITH_SOURCE:
            source = read_source(path)
            sources += [source] if source else []
            is_output = source is not None
        if not (is_output or is_damaged(path)):
            return []
    return sources


def _get_version(path: Path) -> FileVersion:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _truncate_stem(stem: str, suffixes: Sequence[str], counter_suffix: str = "") -> str:
    """Returns `stem + counter_suffix`, truncating `stem` to fit a file name with any suffix."""
    max_bytes = _MAX_NAME_BYTES - len(counter_suffix) - max(map(len, suffixes), default=0)
    while len(os.fsencode(stem)) > max_bytes:
        stem = stem[:-1]
    return stem + counter_suffix


def _fold_name(name: str) -> str:
    """Folds case and Unicode normalisation, which many file systems ignore."""
    return unicodedata.normalize("NFC", name).casefold()
