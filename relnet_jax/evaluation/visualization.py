"""Ground-truth scenes, and preview images of a prepared data set's labels."""

import dataclasses
from pathlib import Path

import numpy as np
import trimesh
from jaxtyping import Int
from PIL import Image

from data_pipelines import dataset, records
from data_pipelines.annotations import LabelledPhoto
from relnet_jax import files, progress
from relnet_jax.errors import InputError
from relnet_jax.inputs.photos import convert_to_rgb, decode_image
from relnet_jax.output_ownership import require_replaceable
from relnet_jax.scene import Scene, draw_scene
from relnet_jax.scene.provenance import encode_tagged_png, is_tagged_png
from relnet_jax.scene.rendering.depth_maps import colorize_depth, concatenate_panels
from relnet_jax.structures import Symmetry


def make_ground_truth_scene(photo: LabelledPhoto) -> Scene:
    """Converts a photo's labels to a scene.

    Args:
        photo: The encoded image with its intrinsics and objects.

    Returns:
        The objects that are not ignored, in order, in the camera frame, each with a score of 1.

    Raises:
        InputError: The image cannot be decoded.
    """
    objects = [item for item in photo.objects if not item.ignored]
    return Scene(
        photo=convert_to_rgb(decode_image(photo.image, photo.name)),
        K=photo.intrinsics,
        intrinsics_source="given",
        labels=[item.label for item in objects],
        scores=np.ones(len(objects)),
        boxes=np.reshape([item.box_xyxy for item in objects], (-1, 4)),
        centers=np.reshape([item.center_camera for item in objects], (-1, 3)),
        sizes=np.reshape([item.size for item in objects], (-1, 3)),
        rotations=np.reshape([item.camera_from_object for item in objects], (-1, 3, 3)),
        meshes=[
            trimesh.Trimesh(item.shape.vertices, item.shape.faces, process=False)
            if item.shape
            else None
            for item in objects
        ],
    )


def write_previews(
    data: files.PathLike,
    output_directory: Path,
    count: int,
    split_name: str | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Draws the labels of evenly spaced records, as `SPLIT_RECORD.png`.

    Args:
        data: A prepared data set.
        output_directory: Receives the images.
        count: The maximum number of images per split.
        split_name: The split to draw. Defaults to all splits.
        overwrite: Whether earlier previews may be replaced.

    Returns:
        The paths that were written.

    Raises:
        InputError: `data` is unreadable, or an output path exists and may not be replaced.
    """
    previews = {}
    for name in [split_name] if split_name else dataset.read_manifest(data)["splits"]:
        split = dataset.open_split(data, name)
        for record_index in _select_records(split, count):
            previews[output_directory / f"{name}_{record_index:06d}.png"] = split, record_index

    def is_preview(path: Path) -> bool:
        # Previews from release 0.3.0 have no tag, so they are recognised by their pixels.
        return is_tagged_png(path) or _has_same_pixels(path, _draw_record(*previews[path]))

    require_replaceable(previews, is_preview, overwrite)
    for path in progress.track_progress(previews, "Drawing", len(previews)):
        files.write_atomically(path, encode_tagged_png(_draw_record(*previews[path]), None))
    return list(previews)


def _select_records(split: dataset.Split, count: int) -> Int[np.ndarray, " records"]:
    """Returns up to `count` evenly spaced indices, of records with objects if there are any."""
    has_objects = split.index["objects"].any()
    indices = split.find_records_with_objects() if has_objects else np.arange(len(split))
    return indices[:: max(len(indices) // count, 1)][:count]


def _draw_record(split: dataset.Split, record_index: int) -> Image.Image:
    """Draws a record's objects, or its depth map if it has one and no objects."""
    photo = records.read_photo(split, record_index)
    scene = make_ground_truth_scene(photo)
    if photo.depth is None or scene.labels:
        return draw_scene(_add_front_arrows(scene, photo))
    return concatenate_panels(scene.photo, colorize_depth(photo.depth))


def _add_front_arrows(scene: Scene, photo: LabelledPhoto) -> Scene:
    """Gives asymmetric objects without a shape an arrow mesh; no validation detects a wrong yaw."""
    vertices = [[-0.3, -0.5, -0.1], [0, -0.5, 0.5], [0.3, -0.5, -0.1]]
    arrow = trimesh.Trimesh(vertices, [[0, 1, 2], [2, 1, 0]], process=False)
    symmetries = [item.symmetry for item in photo.objects if not item.ignored]
    meshes = [
        arrow if mesh is None and symmetry == Symmetry.NONE else mesh
        for symmetry, mesh in zip(symmetries, scene.meshes, strict=True)
    ]
    return dataclasses.replace(scene, meshes=meshes)


def _has_same_pixels(path: Path, image: Image.Image) -> bool:
    try:
        existing_image = decode_image(files.read_bytes(path), str(path))
    except InputError:
        return False
    return np.array_equal(np.asarray(existing_image), np.asarray(image))
