"""The interface between a source and the writer: unpadded NumPy labels.

The camera frame has x right, y down and z forward, in metres. An object's frame has +y up and +z
to its front, with the origin at the centre of its cuboid.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from relnet_jax.structures import Mesh, Poses, Symmetry

# Sentinel for a missing 2D box, compared by identity. The cuboid's projection replaces it.
NO_BOX = np.full(4, -1.0)


@dataclass(frozen=True, eq=False)
class Shape:
    """A mesh and its voxels in the object frame, scaled per axis to the bounds [-0.5, 0.5]."""

    name: str
    vertices: Float[np.ndarray, "vertices 3"]
    faces: Int[np.ndarray, "faces 3"]
    voxels: Bool[np.ndarray, "32 32 32"]  # Solid, indexed [x, y, z].

    @property
    def mesh(self) -> Mesh:
        return Mesh._make([self.vertices, self.faces, None, None])


@dataclass(frozen=True, eq=False)
class LabelledObject:
    """The labels of one object.

    Attributes:
        label: The class name.
        box_xyxy: The bounding box of the visible pixels, or `NO_BOX`.
        center_camera: The centre of the cuboid in the camera frame, in metres.
        size: The full extent along the object's x, y and z axes, in metres.
        camera_from_object: The rotation from the object frame to the camera frame.
        symmetry: The rotations about the up axis that give an equivalent label.
        shape: The mesh and voxels, if labelled.
        ignored: The reason to exclude the object from training and scoring, which makes it an
            ignore region. Empty for a scored object.
        origin: The object's location in the label files, such as a CSV line, for error messages.
    """

    label: str
    box_xyxy: Float[np.ndarray, "4"]
    center_camera: Float[np.ndarray, "3"]
    size: Float[np.ndarray, "3"]
    camera_from_object: Float[np.ndarray, "3 3"]
    symmetry: Symmetry
    shape: Shape | None = None
    ignored: str = ""
    origin: str = ""

    @property
    def pose(self) -> Poses:
        return Poses._make([self.center_camera, self.size, self.camera_from_object])


@dataclass(frozen=True, eq=False)
class LabelledPhoto:
    """One photo and its labels. Each map covers the entire photo, at any resolution.

    The attributes from `stated_size` on are instructions to the writer, and are not in the record.

    Attributes:
        name: Identifies the photo in messages and outputs.
        group: Shared by photos that may show the same room.
        image: The content of an image file; in a record, a JPEG or PNG file.
        intrinsics: The camera matrix, in pixels.
        objects: The labelled objects.
        instance_map: 0 for background, and i + 1 for the pixels of `objects[i]`.
        depth: The camera-frame z coordinate; 0 where unknown.
        depth_is_metric: Whether `depth` is in metres, rather than known only up to scale.
        normals_camera: Unit surface normals in the camera frame.
        stated_size: The image width and height that the labels refer to.
        turn_upright: Whether the labels refer to the image after its EXIF orientation is applied.
        image_id: The photo's id in the source's files. Defaults to the record index.
        proposals: Rows of a pixel `xyxy` box and a score.
        dropped: One reason for each object that the source omitted.
    """

    name: str
    group: str
    image: bytes
    intrinsics: Float[np.ndarray, "3 3"]
    objects: Sequence[LabelledObject]
    instance_map: UInt8[np.ndarray, "rows columns"] | None = None
    depth: Float[np.ndarray, "rows columns"] | None = None
    depth_is_metric: bool = True
    normals_camera: Float[np.ndarray, "rows columns 3"] | None = None
    stated_size: tuple[int, int] | None = None
    turn_upright: bool = False
    image_id: int | str | None = None
    proposals: Float[np.ndarray, "proposals 5"] | None = None
    dropped: Sequence[str] = ()


@dataclass(frozen=True)
class Source:
    """A data set with random access to its photos, which lets an interrupted writer resume.

    Attributes:
        settings: JSON values that determine the photos. A run resumes only if they are unchanged.
        classes: The class names.
        splits: One key per photo, by split name.
        load: Returns the photo of a key.
        needs_processes: Whether to run `load` in worker processes rather than threads. It and the
            keys must then be cheap to pickle.
        category_ids: The id of each class in the source's files, for COCO results. Defaults to
            the index in `classes`.
        usual_classes: The classes to keep when the caller selects none. Defaults to all.
        strict: Whether a single implausible object is an error. Otherwise it is only counted,
            because every public data set contains some.
        is_custom: Whether users write this format themselves. If so, a photo in two splits is an
            error, and so is a split of any size whose objects are mostly upside down.
    """

    settings: Mapping[str, Any]
    classes: Sequence[str]
    splits: Mapping[str, Sequence[Any]]
    load: Callable[[Any], LabelledPhoto]
    needs_processes: bool = False
    category_ids: Sequence[int] | None = None
    usual_classes: Sequence[str] | None = None
    strict: bool = False
    is_custom: bool = False
