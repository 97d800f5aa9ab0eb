"""ModelNet: meshes in a directory or zip file, or voxel grids in one `.npz` file."""

import collections
import functools
import re
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_pipelines import fingerprints, shapes
from data_pipelines.annotations import LabelledPhoto, Source
from data_pipelines.path_encoding import to_unicode_text
from data_pipelines.sources import single_object
from relnet_jax import files
from relnet_jax.errors import InputError, translate_read_errors

_MODELNET10_CLASSES = (
    *("bathtub", "bed", "chair", "desk", "dresser"),
    *("monitor", "night_stand", "sofa", "table", "toilet"),
)
_MESH_NAME = re.compile(r"(?:^|/)([^/.][^/]*)/(train|test)/[^/.][^/]*\.off$")
# ModelNet's models have z up and face -y.
_OBJECT_FROM_MODELNET = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
# With this camera, a unit cube fits in the image from every direction.
_IMAGE_SIDE, _NORMALIZED_FOCAL, _CAMERA_DISTANCE = 128, 1.4, 2.7
_MAX_IN_PROCESS_MODELS = 100


class _PackedGrid(NamedTuple):
    label: str
    name: str
    bits: np.ndarray
    shape: tuple[int, ...]


def modelnet_source(path: Path) -> Source:
    """Lists ModelNet's models. Each is rendered once, from a viewpoint seeded by its name.

    Args:
        path: A directory or zip file of `CLASS/SPLIT/*.off`, or an `.npz` file of voxel grids.

    Raises:
        InputError: `path` is unreadable or contains no model.
    """
    if path.suffix.lower() == ".npz":
        return _make_voxel_source(path)
    if path.is_dir():
        names = [mesh_path.relative_to(path).as_posix() for mesh_path in path.rglob("*.off")]
    else:
        with translate_read_errors(path, "directory, zip file or .npz of ModelNet"):
            names = _open_archive(path).namelist()
    splits = collections.defaultdict(list)
    for name in sorted(names):
        if match := _MESH_NAME.search(name):
            splits[match[2]].append((to_unicode_text(match[1]), name))
    if not splits:
        raise InputError(f"{path}: contains no CLASS/train/*.off or CLASS/test/*.off")
    input_paths = [path / name for name in sorted(names)] if path.is_dir() else [path]
    return Source(
        {"source": "modelnet", "files": fingerprints.fingerprint_files(input_paths)},
        sorted({label for keys in splits.values() for label, _ in keys}),
        splits,
        functools.partial(_load_mesh_photo, path),
        needs_processes=len(names) > _MAX_IN_PROCESS_MODELS,
    )


@fingerprints.cache_until_modified(1)
def _open_archive(path: Path) -> zipfile.ZipFile:
    """Cached, since parsing the central directory is much slower than reading one member."""
    return zipfile.ZipFile(path)


def _read_mesh_file(root: Path, name: str) -> bytes:
    """Reads archive members in memory, so their names cannot cause a path traversal."""
    if root.is_dir():
        return files.read_bytes(root / name, shapes.MAX_MESH_BYTES)
    with translate_read_errors(f"{root}: {name}", "member"):
        archive = _open_archive(root)
        files.check_size(f"{root}: {name}", archive.getinfo(name).file_size, shapes.MAX_MESH_BYTES)
        return archive.read(name)


def _load_mesh_photo(root: Path, key: tuple[str, str]) -> LabelledPhoto:
    label, name = key
    content = _read_mesh_file(root, name)
    return _render_photo(label, shapes.decode_mesh_model(content, name))


def _make_voxel_source(path: Path) -> Source:
    with (
        translate_read_errors(path, ".npz of X_train, y_train, X_test and y_test"),
        np.load(path) as archive,
    ):
        unpacked_size = sum(member.file_size for member in archive.zip.infolist())
        files.check_size(f"{path}, unpacked", unpacked_size, files.MAX_LABEL_BYTES)
        class_ids = {
            split: np.ravel(archive[f"y_{split}"]).astype(int).tolist()
            for split in ("train", "test")
        }
        unique_ids = sorted({*class_ids["train"], *class_ids["test"]})
        is_modelnet10 = unique_ids == list(range(10))
        labels = {
            class_id: _MODELNET10_CLASSES[class_id] if is_modelnet10 else f"{class_id:02d}"
            for class_id in unique_ids
        }
        splits: dict[str, list[_PackedGrid]] = {split: [] for split in class_ids}
        for split, keys in splits.items():
            examples = zip(archive[f"X_{split}"] > 0, class_ids[split], strict=True)
            for index, (grid, class_id) in enumerate(examples):
                name, shape = f"{path.name}:{split}:{index}", grid.squeeze().shape
                keys.append(_PackedGrid(labels[class_id], name, np.packbits(grid), shape))
    return Source(
        {"source": "modelnet", "files": fingerprints.fingerprint_files([path])},
        list(labels.values()),
        splits,
        _load_voxel_photo,
        needs_processes=len(splits["train"]) > _MAX_IN_PROCESS_MODELS,
    )


def _load_voxel_photo(key: _PackedGrid) -> LabelledPhoto:
    grid = np.unpackbits(key.bits, count=np.prod(key.shape)).reshape(key.shape) > 0
    return _render_photo(key.label, shapes.make_voxel_model(grid, 0, 1, key.name))


def _render_photo(label: str, model: shapes.ShapeModel) -> LabelledPhoto:
    name = model.shape.name
    model = shapes.ShapeModel(model.shape, np.zeros(3), model.size / model.size.max())
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    azimuth, elevation = rng.uniform([0, 0.2], [2 * np.pi, 0.7])
    radius = np.cos(elevation)
    direction = np.array([radius * np.sin(azimuth), np.sin(elevation), radius * np.cos(azimuth)])
    posed_shape = shapes.transform_model(
        shapes.permute_axes(model, _OBJECT_FROM_MODELNET),
        *single_object.compute_look_at_pose(_CAMERA_DISTANCE * direction),
    )
    intrinsics = single_object.make_square_intrinsics(_IMAGE_SIDE, _NORMALIZED_FOCAL)
    pixels, mask = single_object.render_shape(posed_shape, intrinsics, _IMAGE_SIDE)
    return LabelledPhoto(
        name=name,
        group=name,
        image=files.encode_png(pixels),
        intrinsics=intrinsics,
        objects=[posed_shape.to_labelled_object(label, single_object.compute_mask_box(mask))],
        instance_map=mask.astype(np.uint8),
    )
