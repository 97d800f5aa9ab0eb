"""The tables that compare shape heads: their trainings, rows and columns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from relnet_jax.experiments import reports
from relnet_jax.experiments.specs import UNSEEN_CLASS, TrainingSpec
from relnet_jax.models.shape_heads import HEADS

FRAME_HEAD, MESH_HEAD = "voxel_tubes", "pixel2mesh"
BASELINES, FRAMES = ("class_mean", "retrieval"), ("canonical", "view")


def _make_spec(head: str, overrides: Mapping[str, str] | None = None) -> TrainingSpec:
    config_name = "mesh_rcnn" if head == "mesh_rcnn" else "shapes"
    return TrainingSpec(config_name, {"model.shape.head": head, **(overrides or {})})


TRAININGS = {
    **{head: _make_spec(head) for head in HEADS},
    "no_regulariser": _make_spec(MESH_HEAD, {"model.shape.edge_weight": "0"}),
    **{
        frame: _make_spec(
            FRAME_HEAD, {"model.shape.frame": frame, "data.shapeless_class": UNSEEN_CLASS}
        )
        for frame in FRAMES
    },
}


class ShapeTableSpec(NamedTuple):
    """The layout of a shape table."""

    title: str  # Also identifies the table's existing files as replaceable.
    caption: str
    rows: Mapping[str, str]  # Maps a row's name to its training or baseline.
    keys: Sequence[str]


_PROTOCOL = "The ground truth's longest edge is scaled to 10, and each surface gives 10,000 points."
_SURFACE_KEYS = "chamfer", "f1_0.1", "f1_0.3", "f1_0.5"
_COST_KEYS = "parameters", "memory_mb", "milliseconds"
TABLES = {
    "shapes": ShapeTableSpec(
        "Shape heads",
        "Every row is given each object's true box and cuboid, and the baselines its class. "
        f"{_PROTOCOL} An empty shape scores no F1, and is left out of Chamfer. "
        "Parameters include the trunk. "
        "Memory is the device's scratch and output; time includes making the mesh.",
        {name: name for name in (*HEADS, *BASELINES)},
        (*_SURFACE_KEYS, "voxel_iou", "empty", "other_f1_0.3", *_COST_KEYS),
    ),
    "shapes_frames": ShapeTableSpec(
        "Canonical and view coordinates",
        f"`{FRAME_HEAD}`, trained without the shape of any {UNSEEN_CLASS}. {_PROTOCOL}",
        {frame: frame for frame in FRAMES},
        ("seen_f1_0.3", "unseen_f1_0.3"),
    ),
    "shapes_regulariser": ShapeTableSpec(
        "Meshes with and without the edge regulariser",
        f"`{MESH_HEAD}`. Normals is the mean absolute cosine between nearest points, in percent.",
        {"with": MESH_HEAD, "without": "no_regulariser"},
        (*_SURFACE_KEYS, "normal_consistency"),
    ),
    "shapes_instances": ShapeTableSpec(
        "Mesh R-CNN on its own detections",
        "Boxes and masks need an IoU over 0.5, and meshes an F1 at 0.3 over 50%. As on Pix3D, a "
        "detection that is on no object does not count.",
        {"mesh_rcnn": "mesh_rcnn"},
        ("box", "mask", "mesh", "mesh_metric"),
    ),
}


def build_table(
    name: str, metrics: Mapping[str, Sequence[Mapping[str, float]]], setup: str
) -> reports.Table:
    """Builds one shape table.

    Args:
        name: A key of `TABLES`.
        metrics: The metrics of each training or baseline, one mapping per seed.
        setup: The first sentences of the caption, on the data and the training.

    Returns:
        The table. A row has the metrics that all of its seeds have, and empty columns are omitted.
    """
    spec = TABLES[name]
    values = {
        row: {
            key: [seed_metrics[key] for seed_metrics in metrics[method]]
            for key in spec.keys
            if all(key in seed_metrics for seed_metrics in metrics[method])
        }
        for row, method in spec.rows.items()
    }
    keys = [key for key in spec.keys if any(key in row for row in values.values())]
    return reports.Table(name, spec.title, f"{setup} {spec.caption}", keys, values)
