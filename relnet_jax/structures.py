"""The padded records that all packages exchange.

The camera frame has x right, y down and z forward, in metres. An object's frame has +y up and +z
to its front, with the origin at the centre of its cuboid. Masks are true for real entries.
"""

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

UNKNOWN_CLASS = -1
VOXEL_SIDE = 32
VOXEL_BYTES = VOXEL_SIDE**3 // 8
OCCUPANCY_THRESHOLD = 0.25  # The paper's minimum probability of an occupied voxel.
CONFIDENT_SCORE = 0.3  # Only detections that score more than this influence others.
MATCHING_IOU = 0.7  # The minimum IoU at which a proposal may replace an object's box.
BACKBONE_STRIDES = {"resnet": 16, "dinov2": 14}  # Pixels along a cell of the fine map.
DEPTH_SAMPLES = 2  # Along each side of such a cell.
MAP_SAMPLES = 4  # The same, for the depth and normal heads.

# Scenes are padded to one of these object counts, so that few programs are ever compiled.
CAPACITIES = (5, 10, 20, 40, 80, 160)
MAX_OBJECTS = CAPACITIES[-1]


def get_capacity(object_count: int) -> int:
    """Returns the smallest capacity that holds `object_count`, which is at most `MAX_OBJECTS`."""
    return min(capacity for capacity in CAPACITIES if capacity >= object_count)


def get_class_indices(names: Sequence[str], classes: Sequence[str]) -> Int[np.ndarray, " names"]:
    """Returns each name's index in `classes`, or `UNKNOWN_CLASS`."""
    indices = {name: index for index, name in enumerate(classes)}
    return np.array([indices.get(name, UNKNOWN_CLASS) for name in names], int)


def has_shape_trunk(shape_config: Any) -> bool:
    """Returns whether `config.model.shape` has a trunk, rather than reading the pose branch."""
    return shape_config.own_trunk or shape_config.head != "voxel_code"


class Symmetry(enum.IntEnum):
    """The rotations about an object's up axis that give an equivalent label."""

    NONE = 0
    HALF_TURN = 1
    QUARTER_TURN = 2
    ROUND = 3
    # No front is labelled: any quarter turn, with the x and z extents swapped on odd ones.
    BOX_ONLY = 4


class Poses(NamedTuple):
    """Oriented cuboids. `sizes` are full extents along the object's x, y and z."""

    centers_camera: Float[Array, "*objects 3"]
    sizes: Float[Array, "*objects 3"]
    camera_from_object: Float[Array, "*objects 3 3"]


class Mesh(NamedTuple):
    """Triangles, anticlockwise from outside. A mask of None means that every entry is real."""

    vertices: Float[Array, "*batch vertices 3"]
    faces: Int[Array, "*batch faces 3"]
    vertex_mask: Bool[Array, "*batch vertices"] | None = None
    face_mask: Bool[Array, "*batch faces"] | None = None


class PoseEstimates(NamedTuple):
    """Poses as the network gives them: the rotation is a distribution over bins."""

    centers_camera: Float[Array, "*objects 3"]
    log_sizes: Float[Array, "*objects 3"]
    rotation_logits: Float[Array, "*objects bins"]
    # If set, the bins are evenly spaced yaws in this upright frame, not the label space's.
    camera_from_level: Float[Array, "batch 3 3"] | None = None
    center_stds: Float[Array, "*objects 3"] | None = None


class Relations(NamedTuple):
    """At `[m, n]`, object n relative to object m (3D-RelNet, section 3.2)."""

    offsets_camera: Float[Array, "*batch objects objects 3"]
    log_size_ratios: Float[Array, "*batch objects objects 3"]
    direction_logits: Float[Array, "*batch objects objects bins"]


class Ratios(NamedTuple):
    """At `[m, n]`, the logarithms of object n's depth and three sizes over object m's."""

    log_ratios: Float[Array, "batch objects objects 4"]
    stds: Float[Array, "batch objects objects 4"]
    direction_logits: Float[Array, "batch objects objects bins"]


class Uncertainty(NamedTuple):
    """Standard deviations of the unary estimates."""

    unary: Float[Array, "batch objects 4"]  # Of the logarithms of depth and three sizes.
    ray: Float[Array, "batch objects 2"]  # Of x / z and y / z.
    shared_log_depth: Float[Array, "batch objects"]  # What combining cannot reduce.


class Prediction(NamedTuple):
    """The network's outputs. Outputs that a model lacks are None."""

    unary: PoseEstimates
    class_logits: Float[Array, "batch objects classes"]
    shape_codes: Float[Array, "batch objects code"] | None = None
    relations: Relations | Ratios | None = None
    uncertainty: Uncertainty | None = None
    log_depths: Float[Array, "batch depth_rows depth_columns"] | None = None


class Maps(NamedTuple):
    """Dense predictions that cover the whole photo. Depths are along z, in metres."""

    log_depths: Float[Array, "*batch rows columns"]
    normals_camera: Float[Array, "*batch rows columns 3"]


class ShapeFeatures(NamedTuple):
    """What a shape head reads. The paper's head, on the pose branch, has its code alone."""

    code: Float[Array, "*objects width"]
    patch: Any = None  # [*objects, side, side, channels], pooled from the box.
    patch_intrinsics: Any = None  # [*objects, 3, 3], from the camera frame to the patch's cells.
    cuboid: Any = None  # The `Poses` in whose unit cube the head predicts.
    pose: Any = None  # The object's `Poses`.


class ImageFeatures(NamedTuple):
    """A backbone's output: a map for pooling boxes from, and one vector for the whole photo."""

    fine: Float[Array, "batch rows columns channels"]
    coarse: Float[Array, "batch features"]


class Inputs(NamedTuple):
    """The model's inputs. Boxes and intrinsics are in pixels of the resized image."""

    intrinsics: Float[Array, "batch 3 3"]
    boxes_xyxy: Float[Array, "batch objects 4"]
    mask: Bool[Array, "batch objects"]
    # One of these two is set: features replace the image when the backbone is frozen.
    images: UInt8[Array, "batch height width 3"] | None = None
    features: ImageFeatures | None = None
    # For detections: the boxes that may influence others. None means all.
    confident: Bool[Array, "batch objects"] | None = None

    @property
    def sender_mask(self) -> Bool[Array, "batch objects"]:
        return self.mask if self.confident is None else self.mask & self.confident


class Regions(NamedTuple):
    """Every labelled box of each photo, which a detector needs to tell what is background."""

    boxes_xyxy: Float[Array, "*batch regions 4"]
    classes: Int[Array, "*batch regions"]
    scored: Bool[Array, "*batch regions"]
    ignored: Bool[Array, "*batch regions"]


class Labels(NamedTuple):
    """The ground truth of each object. Voxels are indexed [x, y, z] and packed eight to a byte."""

    classes: Int[Array, "batch objects"]
    poses: Poses
    symmetries: Int[Array, "batch objects"]
    has_shape: Bool[Array, "batch objects"]
    packed_voxels: UInt8[Array, "batch objects bytes"] | None = None
    shape_codes: Float[Array, "batch objects code"] | None = None
    regions: Regions | None = None
    depths: Float[Array, "batch depth_rows depth_columns"] | None = None  # Zero is unknown.
    depth_is_metric: Bool[Array, " batch"] | None = None
    normals_camera: Float[Array, "batch depth_rows depth_columns 3"] | None = None
    shape_targets: dict[str, Array] | None = None  # Each starts with the axes batch and objects.
    instances: UInt8[Array, "batch rows columns"] | None = None  # Zero is background or unknown.
    instance_indices: Int[Array, "batch objects"] | None = None
    # False for a photo with a near-orthographic camera, whose depths are arbitrary. None means all.
    has_translation: Bool[Array, " batch"] | None = None

    def drop_photo_fields(self) -> "Labels":
        """Returns the labels without those fields that have no object axis."""
        return self._replace(
            regions=None,
            depths=None,
            depth_is_metric=None,
            normals_camera=None,
            instances=None,
            has_translation=None,
        )

    def get_translation_mask(self, mask: Bool[Array, "batch objects"]) -> Any:
        """Restricts `mask` to the objects whose centres are valid labels."""
        return mask if self.has_translation is None else mask & self.has_translation[:, None]


class Targets(NamedTuple):
    """Defines the training targets that are derived from an object's mesh, on the host."""

    key: str  # Names the cache; change it with `derive`.
    blank: dict[str, np.ndarray]  # Zeros of each array's shape and type.
    derive: Callable[[Mesh, Poses], dict[str, np.ndarray]]
    # Maps targets, stacked along a first axis, to those of the mirrored objects.
    mirror: Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]
    depend_on_view: bool = False
    unread: tuple[str, ...] = ()  # Cached for another head, and left out of batches.

    @property
    def read(self) -> dict[str, np.ndarray]:
        return {name: zeros for name, zeros in self.blank.items() if name not in self.unread}


class Example(NamedTuple):
    """A batch of labelled photos."""

    inputs: Inputs
    labels: Labels


class Batch(NamedTuple):
    """An example on the host, with the metadata that messages and logs need."""

    example: Example
    names: list[str]
    subsampled: Bool[Array, " batch"]  # Whether the photo had more objects than the capacity.
    records: Int[np.ndarray, " batch"]  # Each photo's index in its split.
    photo_sizes: Int[np.ndarray, "batch 2"]  # Height and width before resizing.


class Detections(NamedTuple):
    """A split's detections, sorted by photo. Boxes are in pixels of the stored photos."""

    photos: Int[np.ndarray, " detections"]
    boxes_xyxy: Float[np.ndarray, "detections 4"]
    scores: Float[np.ndarray, " detections"]
    classes: Int[np.ndarray, " detections"]  # Or `UNKNOWN_CLASS`.

    def get_photo_rows(self, photo: int) -> slice:
        """Returns the rows of the photo with index `photo`."""
        return slice(*np.searchsorted(self.photos, np.array([photo, photo + 1], self.photos.dtype)))

    def select_rows(self, rows: Int[np.ndarray, " rows"]) -> "Detections":
        """Returns the detections at `rows`, which must keep them sorted by photo."""
        return Detections._make(column[rows] for column in self)


class GroundTruth(NamedTuple):
    """A split's labelled objects, sorted by photo. Boxes are in pixels of the stored photos."""

    photos: Int[np.ndarray, " objects"]
    boxes_xyxy: Float[np.ndarray, "objects 4"]
    classes: Int[np.ndarray, " objects"]
    ignored: Bool[np.ndarray, " objects"]
    poses: Poses
    symmetries: Int[np.ndarray, " objects"]
    has_shape: Bool[np.ndarray, " objects"]
    packed_voxels: UInt8[np.ndarray, "objects bytes"] | None = None
    has_translation: Bool[np.ndarray, " objects"] | None = None  # As in `Labels`.

    def get_translation_mask(self) -> Bool[np.ndarray, " objects"]:
        """Returns true for the objects whose centres are valid labels."""
        return np.ones_like(self.ignored) if self.has_translation is None else self.has_translation
