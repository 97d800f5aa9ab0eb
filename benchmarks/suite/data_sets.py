"""Writes an input data set for each source of `relnet prepare`, with any number of photos.

Each writer takes a directory and a photo count, and returns the command's path arguments. Most
duplicate one entry of the data sets that the readers' tests use.
"""

import json
import os
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np

from benchmarks.suite import photos
from relnet_jax.geometry.transforms.cuboids import UNIT_CORNERS
from tests.data_pipelines.dataset_writers import (
    modelnet,
    nyu_depth,
    pix3d,
    relative3d,
    scene,
    shapenet,
    sunrgbd,
)

PHOTO_SIZE = scene.WIDTH, scene.HEIGHT
OBJECTS_PER_PHOTO = 7  # In a table or an Omni3D file.
_FOCAL, _CENTER = 520.0, np.divide(PHOTO_SIZE, 2)


def _write_chair_photos(directory: Path, count: int) -> list[tuple[int, list[float]]]:
    """Writes `count` photos, and returns each object's photo index, centre, size and box."""
    for index in range(count):
        scene.write_file(directory / f"{index}.jpg", photos.make_noise_jpeg(index, PHOTO_SIZE))
    rng, object_count = np.random.default_rng(count), count * OBJECTS_PER_PHOTO
    centers = rng.uniform([-1, -0.5, 4], [1, 0.5, 7], (object_count, 3))
    sizes = rng.uniform(0.4, 1.5, (object_count, 3))
    corners = centers[:, None] + sizes[:, None] * UNIT_CORNERS
    pixels = _FOCAL * corners[..., :2] / corners[..., 2:] + _CENTER
    rows = np.hstack([centers, sizes, pixels.min(axis=1), pixels.max(axis=1)]).round(4)
    return [
        (object_index // OBJECTS_PER_PHOTO, row) for object_index, row in enumerate(rows.tolist())
    ]


def _write_table(directory: Path, count: int) -> list[Path]:
    header = "photo,class,x,y,z,size_x,size_y,size_z,x0,y0,x1,y1,yaw_deg,fx,split\n"
    lines = (
        f"{photo_index}.jpg,chair,{str(row)[1:-1]},0,{_FOCAL},train\n"
        for photo_index, row in _write_chair_photos(directory, count)
    )
    return [scene.write_file(directory / "objects.csv", header + "".join(lines))]


def _write_omni3d(directory: Path, count: int) -> list[Path]:
    intrinsics = [[_FOCAL, 0, _CENTER[0]], [0, _FOCAL, _CENTER[1]], [0, 0, 1]]
    image_fields = {"width": scene.WIDTH, "height": scene.HEIGHT, "K": intrinsics}
    images = [
        image_fields | {"id": photo_index, "file_path": f"{photo_index}.jpg"}
        for photo_index in range(count)
    ]
    annotations = [
        {"id": object_index, "image_id": photo, "category_id": 0, "category_name": "chair"}
        | {"center_cam": row[:3], "dimensions": row[5:2:-1], "bbox2D_tight": row[6:]}
        | {"R_cam": np.eye(3), "bbox3D_cam": [row[:3]] * 8, "valid3D": True}
        for object_index, (photo, row) in enumerate(_write_chair_photos(directory, count))
    ]
    return [
        scene.write_file(directory / "a_train.json", {"images": images, "annotations": annotations})
    ]


def _duplicate_entry(directory: Path, patterns: list[str], original: str, count: int) -> list[str]:
    """Hard-links the paths of the entry `original` under `count` new names, and returns those."""
    names = [f"9{index:05d}" for index in range(count)]
    for pattern in patterns:
        source = directory / pattern.format(original)
        for name in names:
            if source.is_dir():
                shutil.copytree(source, directory / pattern.format(name), copy_function=os.link)
            else:
                (directory / pattern.format(name)).hardlink_to(source)
    return names


def _write_sunrgbd(directory: Path, count: int) -> list[Path]:
    paths = sunrgbd.write_votenet(directory)
    names = _duplicate_entry(
        directory, ["image/{}.jpg", "calib/{}.txt", "label/{}.txt"], "000002", count
    )
    scene.write_file(directory / "train_data_idx.txt", "\n".join(names))
    return paths


def _write_nyuv2(directory: Path, count: int) -> list[Path]:
    paths = relative3d.write_nyuv2(directory)
    patterns = ["img_data/{}.pkl", "images/{}.png", "fast_rcnn_proposals/{}_propsals.mat"]
    names = _duplicate_entry(directory, patterns, relative3d.NYU_NAMES["train"], count)
    splits = {"train": [f"{name}.png" for name in names], "val": [], "test": []}
    scene.write_file(directory / "splits/nyu_split.pkl", pickle.dumps(splits, protocol=2))
    return paths


def _write_suncg(directory: Path, count: int) -> list[Path]:
    paths = relative3d.write_suncg(directory)
    kinds = "renderings_ldr", "camera", "house", "bboxes_node", "edgebox_proposals"
    names = _duplicate_entry(
        directory, [kind + "/{}" for kind in kinds], relative3d.HOUSES["train"], count
    )
    splits = {"train": names, "val": [], "test": []}
    scene.write_file(directory / "splits/suncg_split.pkl", pickle.dumps(splits, protocol=2))
    return paths


def _write_pix3d(directory: Path, count: int) -> list[Path]:
    [path] = pix3d.write_list(directory)
    entry, files = json.loads(path.read_text())[0], ["img/chair/{}.jpg", "mask/chair/{}.png"]
    entries = [
        entry | {"img": files[0].format(name), "mask": files[1].format(name)}
        for name in _duplicate_entry(directory, files, "0001", count)
    ]
    return [scene.write_file(path, entries)]


def _write_shapenet(directory: Path, count: int) -> list[Path]:
    paths = shapenet.write_dataset(directory)
    patterns = [f"{kind}/{shapenet.SYNSET}/{{}}" for kind in ("ShapeNetRendering", "ShapeNetVox32")]
    _duplicate_entry(directory, patterns, shapenet.MODELS[0], count // len(shapenet.VIEWS))
    return paths


def _write_modelnet(directory: Path, count: int) -> list[Path]:
    paths = modelnet.write_directory(directory)
    _duplicate_entry(directory, ["chair/train/chair_{}.off"], "0001", count)
    return paths


def _write_nyu_depth(directory: Path, count: int) -> list[Path]:
    [path] = nyu_depth.write_mat(directory)
    with h5py.File(path, "r+") as file:
        for name in "images", "depths", "rawDepths":
            frame = file.pop(name)[:1]
            shape = count, *frame.shape[1:]
            file.create_dataset(name, shape, frame.dtype, chunks=frame.shape, compression=1)
            file[name][0] = frame[0]
            _, chunk = file[name].id.read_direct_chunk((0,) * frame.ndim)
            for index in range(1, count):
                file[name].id.write_direct_chunk((index,) + (0,) * (frame.ndim - 1), chunk)
        rooms = file.pop("scenes")[()]
        rooms = rooms.repeat([1, count - 1], axis=1)
        file.create_dataset("scenes", data=rooms, dtype=h5py.ref_dtype)
    frame_ids = np.arange(1, count + 1, dtype=np.uint16)[:, None]
    scene.write_file(
        directory / "splits.mat", {"trainNdxs": frame_ids[1:], "testNdxs": frame_ids[:1]}
    )
    return [path]


WRITERS = {
    "table": _write_table,
    "omni3d": _write_omni3d,
    "sunrgbd": _write_sunrgbd,
    "nyuv2": _write_nyuv2,
    "suncg": _write_suncg,
    "pix3d": _write_pix3d,
    "shapenet": _write_shapenet,
    "modelnet": _write_modelnet,
    "nyu_depth": _write_nyu_depth,
}
