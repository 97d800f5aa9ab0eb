"""A bed, a chair and a table in front of a pitched and rolled camera.

The room's frame has its origin at the camera, x right and y up; a level camera would look along -z.
"""

import itertools
import json
from dataclasses import dataclass

import numpy as np
import scipy.io
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation

WIDTH, HEIGHT = 640, 480
# SUNCG and Pix3D require this principal point, and SUNCG also this focal length.
K = np.array([[517.97, 0, 320], [0, 517.97, 240], [0, 0, 1]])
# MATLAB puts the first pixel's centre at 1.
K_MATLAB = K + np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
PITCH_DEG, ROLL_DEG = 17.0, 4.0
FLOOR_Y = -1.5
CELLS_PER_AXIS = 4  # The resolution of the shapes.
CORNERS = np.array(list(itertools.product([-0.5, 0.5], repeat=3)))

# Constant over blocks, so every downsampling method gives the same values.
DEPTH_BLOCKS = 1.0 + 0.25 * np.arange(12).reshape(3, 4)
DEPTH = np.kron(DEPTH_BLOCKS, np.ones((160, 160)))


def compute_camera_rotation(forward, roll_deg=0.0):
    """Returns the right, down and forward axes as rows. A positive roll lowers the right side."""
    right = np.cross(forward, [0, 1, 0])
    right /= np.linalg.norm(right)
    down = np.cross(forward, right)
    cos, sin = np.cos(np.radians(roll_deg)), np.sin(np.radians(roll_deg))
    return np.stack([cos * right + sin * down, cos * down - sin * right, forward])


CAMERA_FROM_ROOM = compute_camera_rotation(
    [0, -np.sin(np.radians(PITCH_DEG)), -np.cos(np.radians(PITCH_DEG))], ROLL_DEG
)


def make_yaw_rotation(yaw_deg):
    return Rotation.from_euler("y", yaw_deg, degrees=True).as_matrix()


def project_points(points_camera, intrinsics=K):
    pixels = points_camera @ intrinsics.T
    return pixels[..., :2] / pixels[..., 2:]


def triangulate_cells(cells):
    """Returns the outward-facing triangles of the filled cells, within ±0.5."""
    padded, quads = np.pad(cells, 1), []
    for cell, axis, side in itertools.product(np.argwhere(cells), range(3), (0, 1)):
        normal, tangent, bitangent = np.roll(np.eye(3, dtype=int), -axis, axis=0)
        if not padded[tuple(cell + 1 + (2 * side - 1) * normal)]:
            quad = (
                cell
                + side * normal
                + np.array([0 * bitangent, tangent, tangent + bitangent, bitangent])
            )
            quads.append(quad if side else quad[::-1])
    vertices, indices = np.unique(np.concatenate(quads), axis=0, return_inverse=True)
    return vertices / CELLS_PER_AXIS - 0.5, indices.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(
        -1, 3
    )


def upsample_cells(cells, counts):
    """Returns the cells as a grid with `counts` voxels along its axes."""
    assert not np.any(np.array(counts) % CELLS_PER_AXIS)
    return np.kron(cells, np.ones(np.array(counts) // CELLS_PER_AXIS, bool))


def pad_to_cube(voxels, side, start):
    """Returns a cubic grid that holds `voxels` from the index `start` on."""
    return np.pad(voxels, list(zip(start, side - np.add(start, voxels.shape), strict=True)))


def render_silhouette(triangles_camera, intrinsics=K, size=(WIDTH, HEIGHT)):
    mask = Image.new("L", size)
    for triangle in project_points(triangles_camera, intrinsics):
        ImageDraw.Draw(mask).polygon(triangle.ravel().tolist(), fill=255)
    return mask


@dataclass(frozen=True, eq=False)
class SceneObject:
    label: str
    size: np.ndarray
    center_camera: np.ndarray
    camera_from_object: np.ndarray
    cells: np.ndarray  # Indexed [x, y, z].
    box_xyxy: np.ndarray
    yaw_deg: float = 0.0

    @property
    def corners_camera(self):
        return (CORNERS * self.size) @ self.camera_from_object.T + self.center_camera

    @property
    def mesh(self):
        vertices, faces = triangulate_cells(self.cells)
        return vertices * self.size, faces

    @property
    def triangles_camera(self):
        vertices, faces = self.mesh
        return (vertices @ self.camera_from_object.T + self.center_camera)[faces]


def _make_floor_object(label, size, x, z, yaw_deg, *filled_slices):
    cells = np.zeros((CELLS_PER_AXIS,) * 3, bool)
    for filled_slice in filled_slices:
        cells[filled_slice] = True
    size = np.array(size)
    center = CAMERA_FROM_ROOM @ [x, FLOOR_Y + size[1] / 2, z]
    rotation = CAMERA_FROM_ROOM @ make_yaw_rotation(yaw_deg)
    pixels = project_points((triangulate_cells(cells)[0] * size) @ rotation.T + center)
    box = np.concatenate([np.floor(pixels.min(axis=0)), np.ceil(pixels.max(axis=0))])
    assert (box > 0).all() and (box[2:] < [WIDTH, HEIGHT]).all()
    return SceneObject(label, size, center, rotation, cells, box, yaw_deg)


_s = np.s_
# A headboard and a heap on one side; a back and one arm; a top on one side panel and one leg.
BED = _make_floor_object(
    "bed", [1.4, 0.9, 2.1], -1.2, -5.0, 25, _s[:, :2], _s[:, :, 0], _s[3, 2, 1:3]
)
CHAIR = _make_floor_object(
    "chair", [0.5, 1, 0.75], 0.2, -3.0, -50, _s[:, :2], _s[:, :, 0], _s[0, 2, :3]
)
TABLE = _make_floor_object("table", [1.2, 0.7, 0.8], 1.5, -4.2, 160, _s[:, 3], _s[0], _s[3, :, 3])
OBJECTS = (BED, CHAIR, TABLE)


def render_image():
    photo = Image.new("RGB", (WIDTH, HEIGHT), (200, 180, 140))
    for scene_object, colour in zip(OBJECTS, ("navy", "firebrick", "seagreen"), strict=True):
        photo.paste(colour, mask=render_silhouette(scene_object.triangles_camera))
    return photo


IMAGE = render_image()
# One photo in two splits is an error, so the test photo differs in a corner.
IMAGE_BY_SPLIT = {"train": IMAGE, "test": IMAGE.copy()}
IMAGE_BY_SPLIT["test"].paste("white", (0, 0, 8, 8))


def to_matlab_box(box_xyxy):
    return box_xyxy + np.array([1, 1, 0, 0])


def format_obj(vertices, faces):
    lines = [f"v {x:.8f} {y:.8f} {z:.8f}" for x, y, z in vertices]
    return "\n".join([*lines, *(f"f {a} {b} {c}" for a, b, c in faces + 1), ""])


def write_file(path, content):
    """Writes text, bytes, an image, or JSON or MATLAB variables, creating parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif isinstance(content, str):
        path.write_text(content)
    elif isinstance(content, Image.Image):
        content.save(path, compress_level=1)
    elif path.suffix == ".mat":
        scipy.io.savemat(path, content, do_compression=True)
    else:
        path.write_text(json.dumps(content, default=lambda array: array.tolist()))
    return path
