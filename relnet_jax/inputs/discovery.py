"""Finds photo files in directory trees, such as those that phones and cameras export."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from relnet_jax.errors import InputError
from relnet_jax.files import PathLike
from relnet_jax.inputs.photos import RAW_SUFFIXES

# The order ranks photos that have the same stem. The last formats need optional decoders, and are
# listed so that such a photo is reported instead of silently omitted.
PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".ppm"),
    *(".heic", ".heif", ".hif", ".jxl"),
)
_THUMBNAIL_DIRECTORY = "@eaDir"  # Synology's.


def find_photos(
    paths: Iterable[PathLike], excluded_directory: Path | None = None
) -> dict[Path, Path]:
    """Expands directories recursively, following symbolic links and removing duplicates.

    Args:
        paths: Files and directories. Files are returned unchecked, and so are unreadable
            subdirectories: reading one raises its error without stopping the other photos.
        excluded_directory: A subdirectory that is not searched.

    Returns:
        For each photo, its directory relative to the searched one.

    Raises:
        InputError: A directory in `paths` is unreadable or contains no photo.
    """
    photos: dict[Path, tuple[Path, Path]] = {}
    for path in map(Path, paths):
        subdirectories = {path: Path()}
        if path.is_dir():
            photo_paths = _search_directory(
                path, excluded_directory and _resolve_path(excluded_directory)
            )
            subdirectories = {photo: photo.parent.relative_to(path) for photo in photo_paths}
        if not subdirectories:
            raise InputError(
                f"{path}: the directory contains no photos ({', '.join(PHOTO_SUFFIXES)})"
            )
        for photo, subdirectory in subdirectories.items():
            photos.setdefault(_resolve_path(photo.parent) / photo.name, (photo, subdirectory))
    return dict(photos.values())


def _search_directory(root: Path, excluded_directory: Path | None) -> Iterator[Path]:
    """Visits each directory once, under its own path if it has one below `root`."""
    # A link to an ancestor of `root` is a cycle.
    visited = {_resolve_path(root), *_resolve_path(root).parents, excluded_directory}
    pending_links: list[Path] = []

    def walk_directory(directory: Path) -> Iterator[Path]:
        try:
            entries = sorted(path for path in directory.iterdir() if path.name[0] != ".")
        except OSError as error:
            if directory == root:
                raise InputError(f"{root}: {error.strerror}") from error
            yield directory
            return
        # Named pipes are omitted, since opening one blocks. Dangling links stay, to be reported.
        yield from _select_photos([path for path in entries if path.is_file() or not path.exists()])
        for path in entries:
            if path.is_dir() and not path.name.startswith(_THUMBNAIL_DIRECTORY):
                if path.is_symlink():
                    pending_links.append(path)
                else:
                    yield from walk_if_unvisited(path)

    def walk_if_unvisited(directory: Path) -> Iterator[Path]:
        if (resolved := _resolve_path(directory)) not in visited:
            visited.add(resolved)
            yield from walk_directory(directory)

    yield from walk_directory(root)
    while pending_links:
        yield from walk_if_unvisited(pending_links.pop(0))


def _resolve_path(path: Path) -> Path:
    # Before Python 3.13, `Path.resolve` raises on a link that points to itself.
    return Path(os.path.realpath(path))


def _select_photos(files: list[Path]) -> list[Path]:
    """Returns the sorted photos, then the raw files that no photo shares a stem with."""
    photos = [file for file in files if file.suffix.lower() in PHOTO_SUFFIXES]
    photos.sort(key=lambda photo: (photo.stem, PHOTO_SUFFIXES.index(photo.suffix.lower()), photo))
    photo_stems = {photo.stem for photo in photos}
    raw_files = (file for file in files if file.suffix.lower() in RAW_SUFFIXES)
    return photos + sorted(file for file in raw_files if file.stem not in photo_stems)
