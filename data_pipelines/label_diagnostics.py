"""Detects cuboid labels in the wrong units or conventions, from their projections and sizes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from data_pipelines import plausibility
from data_pipelines.annotations import LabelledObject
from relnet_jax.geometry.transforms.boxes import compute_box_iou
from relnet_jax.geometry.transforms.cameras import project_cuboids
from relnet_jax.geometry.transforms.cuboids import UNIT_CORNERS
from relnet_jax.inputs.plausibility import diagnose_intrinsics

_MIN_COVERAGE = 0.2  # The fraction of a 2D box that its cuboid's projection must cover.
# Correct real labels have an IoU of about 0.7 between box and projection.
_MIN_MEDIAN_IOU, _MIN_CORRECTED_IOU = 0.05, 0.3
# A correction is accepted if its gain in mean IoU exceeds this value and this many standard errors.
_MIN_IOU_GAIN, _MIN_GAIN_STANDARD_ERRORS = 0.04, 5.0
_MIN_OBJECTS_FOR_CORRECTION = 3
_MIN_OBJECTS_FOR_ORIENTATION = 30
_MIN_OBJECTS_FOR_MEDIAN = 10  # A single object can have a low IoU through occlusion.


class ProjectionFit(NamedTuple):
    """The agreement between each cuboid's projection and its 2D box."""

    iou: Float[np.ndarray, " objects"]
    # The fraction of the box inside the projection. Unlike the IoU, occlusion does not lower it.
    coverage: Float[np.ndarray, " objects"]

    def find_mismatches(self) -> Bool[np.ndarray, " objects"]:
        """Returns a mask of the boxes that lie mostly outside their cuboids' projections."""
        return self.coverage < _MIN_COVERAGE


class Observations(NamedTuple):
    """Camera-frame cuboids with their 2D boxes and cameras, one row per object."""

    intrinsics: Float[np.ndarray, "objects 3 3"]
    photo_sizes: Float[np.ndarray, "objects 2"]  # Width and height.
    boxes_xyxy: Float[np.ndarray, "objects 4"]
    centers: Float[np.ndarray, "objects 3"]
    sizes: Float[np.ndarray, "objects 3"]
    rotations: Float[np.ndarray, "objects 3 3"]
    size_limits: Float[np.ndarray, "objects 2"]  # See `plausibility.get_size_limits`.

    @classmethod
    def from_objects(
        cls, objects: Sequence[LabelledObject], intrinsics: np.ndarray, photo_size: tuple[int, int]
    ) -> "Observations":
        """Stacks the objects of one photo, whose `photo_size` is its width and height."""
        return cls.from_rows(
            [
                (
                    intrinsics,
                    photo_size,
                    item.box_xyxy,
                    *item.pose,
                    plausibility.get_size_limits(item.label),
                )
                for item in objects
            ]
        )

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[object]]) -> "Observations":
        """Inverts `to_rows`."""
        shapes = (3, 3), (2,), (4,), (3,), (3,), (3, 3), (2,)
        # The stored rows of an interrupted run of release 0.3.0 have no size limits.
        rows = [(*row, plausibility.get_size_limits("")) for row in rows]
        return cls._make(
            np.array([row[column] for row in rows], float).reshape(-1, *shape)
            for column, shape in enumerate(shapes)
        )

    def to_rows(self) -> list[tuple[object, ...]]:
        """Returns one JSON-serializable tuple of the fields per object."""
        return list(zip(*(column.tolist() for column in self), strict=True))

    def project_cuboids(self) -> Float[np.ndarray, "objects 4"]:
        """Returns the pixel `xyxy` bounds of each projected cuboid, clipped to its photo."""
        offsets = (UNIT_CORNERS * self.sizes[:, None]) @ self.rotations.swapaxes(1, 2)
        boxes = project_cuboids(self.centers[:, None] + offsets, self.intrinsics)
        return boxes.clip(0, np.tile(self.photo_sizes, 2))

    def compute_fit(self) -> ProjectionFit:
        """Compares each 2D box with its cuboid's projection."""
        boxes, projections = self.boxes_xyxy, self.project_cuboids()
        lower, upper = np.split(projections, 2, axis=1)
        intersections = boxes.clip(np.tile(lower, 2), np.tile(upper, 2))
        return ProjectionFit(
            compute_box_iou(boxes, projections), compute_box_iou(boxes, intersections)
        )


type _Correction = Callable[[Observations], Observations]


def _make_axes_correction(*matrix_rows: Sequence[int]) -> _Correction:
    """Takes the rows of the matrix from the labels' camera frame to the project's."""
    matrix = np.array(matrix_rows)
    return lambda labels: labels._replace(
        centers=labels.centers @ matrix.T, rotations=matrix @ labels.rotations
    )


def _make_size_correction(*axis_order: int) -> _Correction:
    return lambda labels: labels._replace(sizes=labels.sizes[:, axis_order])


def _negate_yaws(labels: Observations) -> Observations:
    """Reflects each rotation in the plane of its up axis and the optical axis."""
    normals = np.cross(labels.rotations[..., 1], [0, 0, 1])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-9)
    reflections = 2 * normals[..., None] * (normals[:, None] @ labels.rotations)
    return labels._replace(rotations=labels.rotations - reflections)


def _rescale_intrinsics(labels: Observations) -> Observations:
    """Scales the intrinsics so that the principal point is at the centre of the photo."""
    scales = labels.photo_sizes / 2 / labels.intrinsics[:, :2, 2].clip(1e-3)
    row_scales = np.c_[scales, np.ones(len(scales))]
    return labels._replace(intrinsics=row_scales[..., None] * labels.intrinsics)


def _convert_xywh_boxes(labels: Observations) -> Observations:
    origins = np.pad(labels.boxes_xyxy[:, :2], [(0, 0), (2, 0)])
    return labels._replace(boxes_xyxy=labels.boxes_xyxy + origins)


def _raise_centers(labels: Observations) -> Observations:
    offsets = labels.rotations[..., 1] * labels.sizes[:, 1:2] / 2
    return labels._replace(centers=labels.centers + offsets)


# Common labelling errors, each with the transform that reverses it.
_CORRECTIONS: dict[str, _Correction] = {
    "y points up, where it should point down": _make_axes_correction(
        [1, 0, 0], [0, -1, 0], [0, 0, 1]
    ),
    "x points left, where it should point right": _make_axes_correction(
        [-1, 0, 0], [0, 1, 0], [0, 0, 1]
    ),
    "y points up and z back, as in OpenGL": _make_axes_correction(
        [1, 0, 0], [0, -1, 0], [0, 0, -1]
    ),
    "x points left and y up, as in PyTorch3D": _make_axes_correction(
        [-1, 0, 0], [0, -1, 0], [0, 0, 1]
    ),
    "y points forward and z up": _make_axes_correction([1, 0, 0], [0, 0, -1], [0, 1, 0]),
    "x points forward and z up, as in ROS": _make_axes_correction(
        [0, -1, 0], [0, 0, -1], [1, 0, 0]
    ),
    "width and length are swapped": _make_size_correction(2, 1, 0),
    "height and length are swapped": _make_size_correction(0, 2, 1),
    "width and height are swapped": _make_size_correction(1, 0, 2),
    "sizes are in the order length, width, height": _make_size_correction(1, 2, 0),
    "sizes are half extents": lambda labels: labels._replace(sizes=labels.sizes * 2),
    "centres lie on the floor, not in the middle": _raise_centers,
    "centres are in centimetres": lambda labels: labels._replace(centers=labels.centers / 100),
    "centres are in millimetres": lambda labels: labels._replace(centers=labels.centers / 1000),
    "yaws have the opposite sign": _negate_yaws,
    "rotations are inverted": lambda labels: labels._replace(
        rotations=labels.rotations.swapaxes(1, 2)
    ),
    "the intrinsics belong to another image size": _rescale_intrinsics,
    "boxes are x, y, width, height": _convert_xywh_boxes,
    "boxes are normalised to 0-1": lambda labels: labels._replace(
        boxes_xyxy=labels.boxes_xyxy * np.tile(labels.photo_sizes, 2)
    ),
}


def diagnose_labels(observations: Observations, is_custom: bool = True) -> str | None:
    """Looks for a systematic error of units or conventions.

    Args:
        observations: A sample of the scored objects of one split.
        is_custom: See `Source.is_custom`. If false, a few objects may have any orientation.

    Returns:
        A message with the error and its likely cause, or None if most labels are consistent.
    """
    if (object_count := len(observations.sizes)) == 0:
        return None
    if diagnosis := plausibility.diagnose_units(observations.sizes, observations.size_limits):
        return diagnosis
    if diagnosis := _diagnose_cameras(observations):
        return diagnosis

    fit = observations.compute_fit()
    has_low_iou = object_count >= _MIN_OBJECTS_FOR_MEDIAN and np.median(fit.iou) < _MIN_MEDIAN_IOU
    is_inconsistent = fit.find_mismatches().mean() > 0.5 or has_low_iou
    if is_inconsistent:
        return _diagnose_projection(observations, fit, is_inconsistent)
    checks_orientation = is_custom or object_count >= _MIN_OBJECTS_FOR_ORIENTATION
    if checks_orientation and (
        diagnosis := plausibility.diagnose_orientation(observations.rotations)
    ):
        return diagnosis
    if object_count < _MIN_OBJECTS_FOR_CORRECTION:
        return None
    return _diagnose_projection(observations, fit, is_inconsistent)


def _diagnose_cameras(observations: Observations) -> str | None:
    """Returns the first camera's diagnosis if most objects have an implausible camera.

    Any principal point is accepted, because a public data set may consist of crops.
    """
    sizes = observations.photo_sizes.astype(int).tolist()
    diagnoses = [
        diagnosis
        for K, size in zip(observations.intrinsics, sizes, strict=True)
        if (diagnosis := diagnose_intrinsics(K, size, is_size_stated=True, allow_narrow_fov=True))
    ]
    return diagnoses[0] if 2 * len(diagnoses) > len(sizes) else None


def _diagnose_projection(
    observations: Observations, fit: ProjectionFit, is_inconsistent: bool
) -> str | None:
    """Names the entry of `_CORRECTIONS` that improves `fit` most, if the gain is convincing."""
    object_count = len(fit.iou)
    corrected_fits = {
        cause: correct(observations).compute_fit() for cause, correct in _CORRECTIONS.items()
    }
    # Under occlusion any smaller cuboid has a higher IoU, so a correction must not lower coverage.
    gains_by_cause = {
        cause: corrected_fit.iou - fit.iou
        for cause, corrected_fit in corrected_fits.items()
        if corrected_fit.coverage.mean() >= fit.coverage.mean()
    }
    best_cause = max(gains_by_cause, key=lambda cause: gains_by_cause[cause].mean(), default="")
    gains = gains_by_cause.get(best_cause, np.zeros(object_count))
    corrected_iou = fit.iou.mean() + gains.mean()
    is_improved = gains.mean() > _MIN_IOU_GAIN and corrected_iou > _MIN_CORRECTED_IOU
    is_significant = gains.mean() > _MIN_GAIN_STANDARD_ERRORS * gains.std() / object_count**0.5
    message = f"cuboids do not project onto their 2D boxes (mean IoU {fit.iou.mean():.2f})"
    if is_improved and (is_inconsistent or is_significant):
        return f"{message}; likely {best_cause} (corrected IoU {corrected_iou:.2f})"
    if is_inconsistent:
        return f"{message}; check the intrinsics, and that x is right, y down and z forward"
    return None
