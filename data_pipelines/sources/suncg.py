"""SUNCG with its PBRS renderings, in the layout of the paper's code."""

import csv
import functools
import io
import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from data_pipelines import fingerprints, images, shapes
from data_pipelines.annotations import LabelledPhoto, Source
from data_pipelines.sources import common, matlab, relative3d
from relnet_jax import files
from relnet_jax.errors import InputError, UnusablePhotoError, translate_read_errors
from relnet_jax.inputs.numbers import parse_array
from relnet_jax.structures import Symmetry

_INTRINSICS = np.array([[517.97, 0, 320], [0, 517.97, 240], [0, 0, 1]])
_IMAGE_SIZE = 640, 480
_MAX_IGNORED_PIXEL_COUNT = 500
_NODES_PER_LEVEL = 10_000  # A node id is `level * 10_000 + node`, both one-based.
_PER_HOUSE_DIRECTORIES = ("renderings_ldr", "camera", "house", "bboxes_node", "edgebox_proposals")


class _Catalogue(NamedTuple):
    """The data set's root, and its labels and symmetries by model id."""

    root: Path
    labels: dict[str, str]
    symmetries: dict[str, Symmetry]


def suncg_source(root: Path, splits: Path | None = None, symmetries: Path | None = None) -> Source:
    """Lists SUNCG's renderings, which have poses, shapes and optional proposals.

    Args:
        root: The directory of `renderings_ldr`, `camera`, `house`, `bboxes_node` and `object`.
        splits: The split pickle. Defaults to `splits/suncg_split.pkl` in `root`.
        symmetries: The symmetry pickle. Defaults to `cachedir/symmetry_suncg.pkl` in `root`.

    Raises:
        InputError: `root` has another layout or lacks a listed house, or a pickle or the category
            table is missing or unreadable.
    """
    common.require_dataset_directory(root, "renderings_ldr", "SUNCG")
    splits = splits or relative3d.find_default_file(root, ["splits/suncg_split.pkl"], "splits")
    symmetries = symmetries or relative3d.find_default_file(
        root, ["cachedir/symmetry_suncg.pkl", "symmetry_suncg.pkl"], "symmetries"
    )
    labels_path = root / "ModelCategoryMappingEdited.csv"
    labels = _read_model_labels(labels_path)
    houses_by_split = relative3d.read_splits(splits)
    views_by_split = {
        split: [view for house in houses for view in _list_views(root, house)]
        for split, houses in houses_by_split.items()
    }
    directories = [
        root / name / house
        for house in itertools.chain(*houses_by_split.values())
        for name in _PER_HOUSE_DIRECTORIES
    ]
    input_paths = itertools.chain(
        sorted(root.glob("object/*/*.mat")), fingerprints.list_visible_files(directories)
    )
    catalogue = _Catalogue(root, labels, relative3d.read_symmetries(symmetries))
    return Source(
        {
            "source": "suncg",
            "files": fingerprints.fingerprint_files([splits, symmetries, labels_path]),
            "inputs": fingerprints.fingerprint_files(input_paths),
            "views": {split: len(views) for split, views in views_by_split.items()},
        },
        relative3d.CLASSES,
        views_by_split,
        functools.partial(_load_photo, catalogue),
    )


def _read_model_labels(path: Path) -> dict[str, str]:
    with translate_read_errors(path, "table of models"):
        rows = csv.DictReader(io.StringIO(files.read_text(path, 100 * files.MB), newline=""))
        labels = {row["model_id"]: row["nyuv2_40class"] for row in rows}
        if not labels:
            raise ValueError("it has no rows")
    return labels


def _list_views(root: Path, house: str) -> list[tuple[str, str]]:
    """Returns (house, file name) pairs. A view's JPEG takes precedence over its PNG."""
    directory = root / "renderings_ldr" / house
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory, but the split lists this house")
    names = sorted((path.name for path in directory.iterdir()), reverse=True)
    names_by_view = {
        name[:6]: name for name in names if re.fullmatch(r"\d{6}_mlt\.(jpg|png)", name)
    }
    return [(house, name) for name in sorted(names_by_view.values())]


@fingerprints.cache_until_modified(8)
def _read_house(path: Path) -> Any:
    return files.read_json(path, 100 * files.MB)


def _read_camera_from_world(path: Path, view_index: int) -> Float[np.ndarray, "4 4"]:
    with translate_read_errors(path, f"list of cameras with view {view_index}"):
        tokens = files.read_text(path, 10 * files.MB).splitlines()[view_index].split()
        eye, forward, up = parse_array(tokens[:9], "the camera", 9).reshape(3, 3)
        world_from_camera = np.stack([np.cross(forward, up), -up, forward, eye], axis=1)
        return np.linalg.inv(np.r_[world_from_camera, [[0, 0, 0, 1]]])


def _load_posed_shape(
    node: dict[str, Any], root: Path, camera_from_world: Float[np.ndarray, "4 4"]
) -> shapes.PosedShape:
    grid = relative3d.read_grid(root / "object" / node["modelId"] / f"{node['modelId']}.mat")
    world_from_model = parse_array(node["transform"], "transform", 16).reshape(4, 4).T
    camera_from_model = camera_from_world @ world_from_model
    linear, offset = camera_from_model[:3, :3], camera_from_model[:3, 3]
    # A mirrored node's transform must contain the reflection, which then moves into the shape.
    if node.get("isMirrored") == 1 and np.linalg.det(linear) > 0:
        linear, offset = linear * [-1, 1, 1], offset + 2 * linear[:, 0] * grid.center[0]
    return shapes.transform_model(grid.model, linear, offset)


def _load_photo(catalogue: _Catalogue, key: tuple[str, str]) -> LabelledPhoto:
    root, (house, file_name) = catalogue.root, key
    view, name = file_name[:6], f"renderings_ldr/{house}/{file_name}"
    boxes_path = root / "bboxes_node" / house / f"{view}_bboxes.mat"
    if not boxes_path.is_file():
        raise UnusablePhotoError(
            "no boxes, as for views outside PBRS's list of good ones", boxes_path
        )
    cameras_path = root / "camera" / house / "room_camera.txt"
    camera_from_world = _read_camera_from_world(cameras_path, int(view))
    node_ids, boxes, pixel_counts = matlab.read_mat(boxes_path, "ids", "bboxes", "nPixels")
    house_path = root / "house" / house / "house.json"
    house_document = _read_house(house_path)

    objects, dropped = [], []
    with translate_read_errors(f"{house_path} with {boxes_path.name}", "house"):
        for node_id, box, pixel_count in zip(
            np.ravel(node_ids), np.reshape(boxes, (-1, 4)), np.ravel(pixel_counts), strict=True
        ):
            level_number, node_number = divmod(int(node_id), _NODES_PER_LEVEL)
            node = house_document["levels"][level_number - 1]["nodes"][node_number - 1]
            if node["type"] != "Object":
                continue
            if (label := catalogue.labels.get(node["modelId"], "")) not in relative3d.CLASSES:
                dropped.append("of another class")
                continue
            is_too_small = pixel_count <= _MAX_IGNORED_PIXEL_COUNT
            objects.append(
                _load_posed_shape(node, root, camera_from_world).to_labelled_object(
                    label,
                    matlab.convert_boxes(box),
                    catalogue.symmetries.get(node["modelId"], Symmetry.NONE),
                    ignored="500 pixels or fewer" if is_too_small else "",
                )
            )
    proposals_path = root / "edgebox_proposals" / house / f"{view}_proposals.mat"
    return LabelledPhoto(
        name=name,
        group=house,
        image=images.read_image_file(root / name),
        intrinsics=_INTRINSICS,
        objects=objects,
        stated_size=_IMAGE_SIZE,
        proposals=relative3d.read_proposals(proposals_path, "proposals"),
        dropped=dropped,
    )
