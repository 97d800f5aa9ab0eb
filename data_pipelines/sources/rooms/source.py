"""The `rooms` data source."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from data_pipelines.annotations import LabelledPhoto, Source
from data_pipelines.sources.rooms.asset_sampling import sample_furniture
from data_pipelines.sources.rooms.assets import Asset, scan_assets
from data_pipelines.sources.rooms.cameras import CAMERA_PRESETS, DEFAULT_CAMERA_PRESET, CameraPreset
from data_pipelines.sources.rooms.class_names import CLASSES
from data_pipelines.sources.rooms.rendering import generate_photo
from relnet_jax.errors import InputError

# Increment this whenever the same settings would produce different photos.
GENERATOR_VERSION = 1
SPLIT_BY_DECILE = ("train",) * 7 + ("val",) + ("test",) * 2
SPLITS = ("train", "val", "test")
MIN_SIDE_PX = 16


def _compute_split_sizes(scenes: int) -> dict[str, int]:
    min_count = int(scenes >= len(SPLITS))
    held_out_counts = {
        split: max(min_count, round(scenes * SPLIT_BY_DECILE.count(split) / 10))
        for split in SPLITS[1:]
    }
    return {"train": scenes - sum(held_out_counts.values()), **held_out_counts}


def assign_split(asset: Asset) -> str:
    # Only geometry is hashed, so one mesh with two materials cannot be in two splits.
    return SPLIT_BY_DECILE[int(asset.geometry_digest, 16) % 10]


def _load_photo(
    seed: int,
    image_size: tuple[int, int],
    preset: CameraPreset,
    assets: Mapping[str, Sequence[Asset]],
    key: tuple[str, int],
) -> LabelledPhoto:
    split, index = key
    rng = np.random.default_rng([SPLITS.index(split), index, seed])
    furniture_sampler = functools.partial(sample_furniture, assets=assets[split])
    return generate_photo(rng, furniture_sampler, image_size, preset, name=f"{split}-{index:06d}")


def rooms_source(
    scenes: int,
    seed: int = 0,
    image_size: tuple[int, int] = (480, 640),
    assets: Sequence[Path] = (),
    asset_front: str | None = None,
    cameras: str = DEFAULT_CAMERA_PRESET,
) -> Source:
    """Returns generated rooms, one photo of each, split 70/10/20.

    Args:
        scenes: The total number of photos in all splits.
        seed: The seed of all random sampling.
        image_size: Height and width, in pixels.
        assets: OBJ, glTF and GLB models, Sweet Home 3D libraries, or directories of either.
        asset_front: The axis that models outside a library face along: +z, -z, +x or -x.
            By default it is inferred from the backs of each path's seats and beds.
        cameras: The camera preset: "varied", as in hand-held photos, or "suncg", with one focal
            length and pitch.

    Returns:
        A source whose `load` generates the photo for a (split, index) key.

    Raises:
        InputError: If an argument is out of range, or an asset is invalid.
    """
    height, width = image_size
    if scenes < 1:
        raise InputError(f"scenes must be at least 1, got {scenes}")
    if seed < 0:
        raise InputError(f"seed must be non-negative, got {seed}")
    if min(height, width) < MIN_SIDE_PX:
        raise InputError(
            f"image_size must be at least {MIN_SIDE_PX} per side, got {height}x{width}"
        )
    if cameras not in CAMERA_PRESETS:
        raise InputError(f"cameras must be one of {', '.join(CAMERA_PRESETS)}, got {cameras!r}")
    scanned_assets = scan_assets(assets, asset_front)
    assets_by_split = {
        split: [asset for asset in scanned_assets if assign_split(asset) == split]
        for split in SPLITS
    }
    return Source(
        settings={
            "source": "rooms",
            "generator_version": GENERATOR_VERSION,
            "scenes": scenes,
            "seed": seed,
            "image_size": [height, width],
            "assets": [asset.content_digest for asset in scanned_assets],
            # Stored data sets have no key for the default, and resume only on equal settings.
            **({} if cameras == DEFAULT_CAMERA_PRESET else {"cameras": cameras}),
        },
        classes=CLASSES,
        splits={
            split: [(split, index) for index in range(count)]
            for split, count in _compute_split_sizes(scenes).items()
            if count
        },
        load=functools.partial(
            _load_photo, seed, (height, width), CAMERA_PRESETS[cameras], assets_by_split
        ),
        needs_processes=True,
    )
