"""The figures that accompany the tables, as encoded image files."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import trimesh
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from scipy.spatial.transform import Rotation

from relnet_jax.metrics.average_precision import (
    Ranking,
    compute_average_precision,
    compute_precision_recall,
)
from relnet_jax.scene import Scene, draw_overlay
from relnet_jax.scene.meshes import PosedMesh
from relnet_jax.scene.rendering.mesh_renderer import render_meshes
from relnet_jax.scene.rendering.top_view import draw_top_view

_PANEL_INCHES = 3.0
_TOP_VIEW_PX, _SHAPE_PX = 480, 160
# A three-quarter view from the front and above.
_SHAPE_VIEW = Rotation.from_euler("yx", [35, 205], degrees=True).as_matrix()
_CURVE_UNITS = {"translation": "m", "rotation": "degrees", "scale": "log2"}

# `{step as a string: {metric: mean error on the val split}}`.
ValidationCurve = Mapping[str, Mapping[str, float]]


def _create_panels(row_count: int, column_count: int, **options: Any) -> tuple[Figure, np.ndarray]:
    figure = Figure((_PANEL_INCHES * column_count, _PANEL_INCHES * row_count), layout="constrained")
    return figure, np.asarray(figure.subplots(row_count, column_count, squeeze=False, **options))


def _encode_figure(figure: Figure, image_format: str = "png") -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=image_format, dpi=110)
    return content.getvalue()


def plot_precision_recall(rankings_by_row: Mapping[str, Mapping[str, Ranking]]) -> bytes:
    """Returns a PNG with one panel per criterion, from `{row: {criterion: ranking}}`."""
    criteria = list(next(iter(rankings_by_row.values())))
    figure, panels = _create_panels(2, -(-len(criteria) // 2), sharex=True, sharey=True)
    for criterion, panel in zip(criteria, panels.flat, strict=False):
        for row, rankings in rankings_by_row.items():
            precision, recall = compute_precision_recall(rankings[criterion])
            label = f"{row}: {compute_average_precision(rankings[criterion]):.1f}"
            panel.plot(recall, precision, linewidth=1, label=label)
        panel.set(title=criterion, xlim=(0, 1), ylim=(0, 1.02))
        panel.legend(fontsize="x-small")
    for panel in panels.flat[len(criteria) :]:
        panel.remove()
    figure.supxlabel("Recall")
    figure.supylabel("Precision")
    return _encode_figure(figure)


def plot_learning_curves(curves_by_training: Mapping[str, Sequence[ValidationCurve]]) -> bytes:
    """Returns a PNG of validation errors, with one colour per training and one line per seed."""
    figure, panels = _create_panels(1, len(_CURVE_UNITS))
    for (metric, unit), panel in zip(_CURVE_UNITS.items(), panels.flat, strict=True):
        for color_index, (name, curves) in enumerate(curves_by_training.items()):
            for seed, curve in enumerate(curves):
                points = sorted((int(step), means[metric]) for step, means in curve.items())
                label = None if seed else name
                panel.plot(*np.transpose(points), f".-C{color_index}", linewidth=0.8, label=label)
        panel.set(title=f"Mean {metric} error ({unit})", xlabel="Step")
    panels[0, 0].set_ylabel("On the validation split")
    panels[0, 0].legend(fontsize="small")
    return _encode_figure(figure)


def plot_scene_grid(rows: Sequence[Mapping[str, Scene]]) -> bytes:
    """Plots each photo beside an overlay and a top view of each of its scenes.

    Args:
        rows: For each photo, its scenes by column title, with the ground truth first.

    Returns:
        A JPEG.
    """
    figure, panels = _create_panels(len(rows), len(rows[0]) + 1)
    figure.set_figheight(figure.get_figheight() * 1.65)
    for scenes, row_panels in zip(rows, panels, strict=True):
        ground_truth = next(iter(scenes.values()))
        images = {"Photo": ground_truth.photo}
        for title, scene in scenes.items():
            overlay = draw_overlay(scene)
            size = _TOP_VIEW_PX, round(overlay.height * _TOP_VIEW_PX / overlay.width)
            top_view = draw_top_view(scene, _TOP_VIEW_PX, reference_scene=ground_truth)
            overlay = overlay.resize(size, Image.Resampling.LANCZOS)
            images[title] = np.vstack([np.asarray(overlay), np.asarray(top_view)])
        for (title, image), panel in zip(images.items(), row_panels, strict=True):
            panel.imshow(image)
            panel.set(title=title, anchor="N")
            panel.axis("off")
    return _encode_figure(figure, "jpeg")


def render_shape_thumbnail(mesh: trimesh.Trimesh | None, size: np.ndarray) -> np.ndarray:
    """Renders `mesh`, scaled to the proportions of `size`, as RGB. None gives a blank image."""
    side = 2 * _SHAPE_PX
    image = Image.new("RGBA", (side, side), "white")
    if mesh is not None:
        posed_mesh = PosedMesh(mesh, np.zeros(3), size / np.linalg.norm(size), _SHAPE_VIEW)
        projection = np.array(
            [[side, 0, 0, side / 2], [0, side, 0, side / 2], [0, 0, 0, 1], [0, 0, -1, 2]]
        )
        layer, _ = render_meshes([posed_mesh], projection, image.size)
        image.alpha_composite(layer)
    return np.asarray(image.convert("RGB").reduce(2))


def crop_thumbnail(photo: np.ndarray, box_xyxy: np.ndarray) -> np.ndarray:
    """Returns the pixel box `box_xyxy` of `photo`, resized and padded to a square thumbnail."""
    crop = Image.fromarray(photo).crop(np.round(box_xyxy).astype(int).tolist())
    return np.asarray(ImageOps.pad(crop, (_SHAPE_PX, _SHAPE_PX), color="white"))


def plot_image_columns(images: Mapping[str, np.ndarray]) -> bytes:
    """Returns a JPEG of equally sized `[height, width, 3]` images side by side, keyed by title."""
    height, width, _ = next(iter(images.values())).shape
    figure = Figure((1.3 * len(images), 1.3 * height / width + 0.3), layout="constrained")
    for (title, image), panel in zip(images.items(), figure.subplots(1, len(images)), strict=True):
        panel.imshow(image)
        panel.set_title(title, fontsize="medium")
        panel.axis("off")
    return _encode_figure(figure, "jpeg")
