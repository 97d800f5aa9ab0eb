"""ShapeNet as 3D-R2N2 rendered and voxelised it: 24 views of each model."""

import collections
import functools
import io
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from trimesh.exchange import binvox

from data_pipelines import fingerprints, images, shapes
from data_pipelines.annotations import LabelledPhoto, Source
from data_pipelines.sources import common, single_object
from relnet_jax import files
from relnet_jax.errors import InputError, UnusablePhotoError, translate_read_errors
from relnet_jax.inputs.photos import decode_image

_LABELS_BY_SYNSET = {
    "02691156": "airplane",
    "02828884": "bench",
    "02933112": "cabinet",
    "02958343": "car",
    "03001627": "chair",
    "03211117": "display",
    "03636649": "lamp",
    "03691459": "speaker",
    "04090263": "rifle",
    "04256520": "sofa",
    "04379243": "table",
    "04401088": "telephone",
    "04530566": "watercraft",
}
_RENDERINGS_DIRECTORY = "ShapeNetRendering"
_NORMALIZED_FOCAL = 35 / 32  # Blender's default focal length over its sensor width.
_MAX_CAMERA_DISTANCE = 1.75
_OBJECT_FROM_MODEL = np.array([[0.0, 0, -1], [0, 1, 0], [1, 0, 0]])  # Version 1 models face +x.
_TRAIN_FRACTION = 0.8
_MAX_GRID_RESOLUTION = 512


class _View(NamedTuple):
    model_id: str  # SYNSET/MODEL.
    view_index: int


def shapenet_source(root: Path, splits: Path | None = None) -> Source:
    """Lists 3D-R2N2's renderings, which have one pose, shape and mask each.

    Args:
        root: The directory of `ShapeNetRendering`, and `ShapeNetVox32` or `ShapeNetCore.v1`.
        splits: A JSON file of views by split, synset and model. Defaults to
            `pix2mesh_splits_val05.json` in `root` or, without that file, to 3D-R2N2's split.

    Raises:
        InputError: `root` has another layout, or `splits` is unreadable.
    """
    common.require_dataset_directory(root, _RENDERINGS_DIRECTORY, "3D-R2N2's ShapeNet")
    default_splits = root / "pix2mesh_splits_val05.json"
    splits = splits or (default_splits if default_splits.is_file() else None)
    views_by_split = _read_split_file(splits) if splits else _list_r2n2_splits(root)
    model_ids = sorted({view.model_id for views in views_by_split.values() for view in views})
    rendering_paths = fingerprints.list_visible_files(
        root / _RENDERINGS_DIRECTORY / model_id / "rendering" for model_id in model_ids
    )
    model_paths = (_find_model_file(root, model_id) for model_id in model_ids)
    return Source(
        {
            "source": "shapenet",
            "files": fingerprints.fingerprint_files([splits] if splits else []),
            "inputs": fingerprints.fingerprint_files(itertools.chain(model_paths, rendering_paths)),
            "views": {split: len(views) for split, views in views_by_split.items()},
            "meshes": (root / "ShapeNetCore.v1").is_dir(),
        },
        sorted(set(map(_get_label, model_ids))),
        views_by_split,
        functools.partial(_load_photo, root),
    )


def _get_label(model_id: str) -> str:
    synset = model_id.partition("/")[0]
    return _LABELS_BY_SYNSET.get(synset, synset)


def _read_split_file(path: Path) -> dict[str, list[_View]]:
    document = files.read_json(path, files.MAX_LABEL_BYTES)
    with translate_read_errors(path, "file of splits, synsets, models and views"):
        return {
            split: [
                _View(f"{synset}/{model}", int(view_index))
                for synset, models in document[split].items()
                for model, view_indices in models.items()
                for view_index in view_indices
            ]
            for split in common.get_expected_splits(document)
        }


def _list_r2n2_splits(root: Path) -> dict[str, list[_View]]:
    """Assigns the first `_TRAIN_FRACTION` of each synset's models, sorted by name, to train."""
    splits: dict[str, list[_View]] = collections.defaultdict(list)
    for synset_directory in sorted((root / _RENDERINGS_DIRECTORY).glob("[0-9]*")):
        directories = sorted(synset_directory.glob("*/rendering"))
        for index, directory in enumerate(directories):
            split = "train" if index < int(len(directories) * _TRAIN_FRACTION) else "test"
            model_id = f"{synset_directory.name}/{directory.parent.name}"
            splits[split] += [
                _View(model_id, int(path.stem)) for path in sorted(directory.glob("[0-9][0-9].png"))
            ]
    return splits


@fingerprints.cache_until_modified(8)
def _read_binvox(path: Path, name: str) -> shapes.ShapeModel:
    content = files.read_bytes(path, shapes.MAX_MESH_BYTES)
    with translate_read_errors(path, "binvox file"):
        runs, shape, _, scale = binvox.parse_binvox(io.BytesIO(content))
        values, run_lengths = runs[::2], runs[1::2]
        if max(shape) > _MAX_GRID_RESOLUTION or run_lengths.sum(dtype=int) != np.prod(shape):
            raise ValueError(f"its runs do not fill a grid of {shape}")
        grid = np.repeat(values > 0, run_lengths).reshape(shape).swapaxes(1, 2)
    # The header's offset is wrong if binvox centred the model. All models are origin-centred.
    return shapes.make_voxel_model(grid, 0, scale / len(grid), name)._replace(center=np.zeros(3))


def _find_model_file(root: Path, model_id: str) -> Path:
    """Returns the mesh if it exists, else the voxel grid."""
    mesh_path = root / "ShapeNetCore.v1" / model_id / "model.obj"
    return mesh_path if mesh_path.is_file() else root / "ShapeNetVox32" / model_id / "model.binvox"


def _read_model(root: Path, model_id: str) -> shapes.ShapeModel:
    if (path := _find_model_file(root, model_id)).suffix == ".obj":
        return shapes.read_model(path, f"{model_id}/model.obj")
    return _read_binvox(path, model_id)


def _read_camera_pose(path: Path, view_index: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rotation and the translation from the model's frame to the camera frame."""
    with translate_read_errors(path, f"list of cameras with view {view_index}"):
        tokens = files.read_text(path, files.MB).splitlines()[view_index].split()
        azimuth_deg, elevation_deg, _, distance_ratio = map(float, tokens[:4])
        azimuth, elevation = np.radians([azimuth_deg, elevation_deg])
        radius = np.cos(elevation)
        direction = np.array(
            [radius * np.cos(azimuth), np.sin(elevation), radius * np.sin(azimuth)]
        )
        return single_object.compute_look_at_pose(direction * distance_ratio * _MAX_CAMERA_DISTANCE)


def _load_photo(root: Path, view: _View) -> LabelledPhoto:
    name = f"{_RENDERINGS_DIRECTORY}/{view.model_id}/rendering/{view.view_index:02d}.png"
    path = root / name
    camera_from_model, translation = _read_camera_pose(
        path.with_name("rendering_metadata.txt"), view.view_index
    )
    posed_shape = shapes.transform_model(
        shapes.permute_axes(_read_model(root, view.model_id), _OBJECT_FROM_MODEL),
        camera_from_model @ _OBJECT_FROM_MODEL.T,
        translation,
    )

    content = images.read_image_file(path)
    image = decode_image(content, name)
    if not image.has_transparency_data:
        raise InputError(f"{path}: has no alpha channel, from which its box is computed")
    mask = np.asarray(image.convert("RGBA"))[..., 3] > 0
    if not mask.any():
        raise UnusablePhotoError("the rendering is empty", path)
    box_xyxy = single_object.compute_mask_box(mask)
    return LabelledPhoto(
        name=name,
        group=view.model_id,
        image=content,
        intrinsics=single_object.make_square_intrinsics(image.width, _NORMALIZED_FOCAL),
        objects=[posed_shape.to_labelled_object(_get_label(view.model_id), box_xyxy)],
        instance_map=mask.astype(np.uint8),
        stated_size=(image.width, image.width),
    )
