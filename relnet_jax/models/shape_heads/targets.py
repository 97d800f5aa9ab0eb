"""Training targets of the shape heads, derived from each mesh on the host and cached."""

import zlib

import numpy as np
import trimesh
from jaxtyping import Bool, Float

from relnet_jax.geometry.points.neighbour_search import build_tree
from relnet_jax.geometry.transforms.object_frames import compute_view_cuboid, cube_from_cube
from relnet_jax.geometry.volumes.octrees import octree_states
from relnet_jax.geometry.volumes.shape_layers import encode_shape_layers
from relnet_jax.geometry.volumes.voxelization import voxelize_mesh
from relnet_jax.geometry.volumes.voxelization_numpy import fill_cavities
from relnet_jax.structures import VOXEL_BYTES, VOXEL_SIDE, Mesh, Poses, Targets

STORED_POINTS = 4096
FINE_SIDE, ROOT_SIDE = 128, 8
LAYERS, LAYER_SIDE = 2, 64  # Depth maps store every second ray of the fine grid.
OCTREE_SIDES = (8, 16, 32, 64)
_SAMPLING_SIDE, _MIN_FACE_CAPACITY = 64, 8192
# Near-surface points are inside with probability about 0.5, so a large fraction blurs the field.
_NEAR_FRACTION, _NEAR_STDDEV = 0.15, 0.04
_MIRROR_X = np.array([-1, 1, 1], np.float16)

Arrays = dict[str, np.ndarray]


def _get_numpy_arrays(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    return np.asarray(mesh.vertices), np.asarray(mesh.faces)


def voxelize_solid(mesh: Mesh, side: int) -> Bool[np.ndarray, "side side side"]:
    """Voxelises a mesh and its interior. Faces are padded to a power of two, to limit compilation.

    Args:
        mesh: An unpadded mesh in the unit cube.
        side: Number of cells along each axis.

    Returns:
        Occupancy, boolean `[side, side, side]`.
    """
    vertices, faces = _get_numpy_arrays(mesh)
    capacity = max(2 ** len(faces).bit_length(), _MIN_FACE_CAPACITY)
    corners = np.pad(
        vertices[faces].astype(np.float32), [(0, capacity - len(faces)), (0, 0), (0, 0)]
    )
    corner_indices = np.arange(3 * capacity, dtype=np.int32).reshape(-1, 3)
    padded = Mesh._make(
        [corners.reshape(-1, 3), corner_indices, None, np.arange(capacity) < len(faces)]
    )
    return fill_cavities(np.asarray(voxelize_mesh(padded, side, solid=False)))


def sample_surface_points(
    mesh: Mesh, size: Float[np.ndarray, "3"], count: int
) -> tuple[Float[np.ndarray, "count 3"], Float[np.ndarray, "count 3"]]:
    """Samples a scaled mesh uniformly by area, with a seed computed from its vertices.

    It runs on the host, since JAX would recompile for every face count.

    Args:
        mesh: An unpadded mesh in the unit cube.
        size: Scale factors along x, y and z.
        count: Number of points.

    Returns:
        The points on the scaled mesh and their unnormalised face normals, each `[count, 3]`.
    """
    vertices, faces = _get_numpy_arrays(mesh)
    scaled_mesh = trimesh.Trimesh(vertices * size, faces, process=False)
    seed = zlib.crc32(vertices.tobytes())
    points, face_indices = trimesh.sample.sample_surface(scaled_mesh, count, seed=seed)[:2]
    return points, trimesh.triangles.cross(scaled_mesh.triangles[face_indices])


def _derive_points(mesh: Mesh, pose: Poses, count: int = STORED_POINTS) -> Arrays:
    size = np.asarray(pose.sizes)
    return {"points": sample_surface_points(mesh, size, count)[0] / size}


def _derive_voxels(mesh: Mesh, _: Poses) -> Arrays:
    return {"voxels": np.packbits(voxelize_solid(mesh, VOXEL_SIDE))}


def _derive_signed_distances(mesh: Mesh, pose: Poses) -> Arrays:
    """Samples signed distances. Signs come from voxels: real meshes are open or unoriented."""
    surface, rng = _derive_points(mesh, pose, 4 * STORED_POINTS)["points"], np.random.default_rng(0)
    near = surface[:STORED_POINTS] + rng.normal(0, _NEAR_STDDEV, (STORED_POINTS, 3))
    is_near = rng.random((STORED_POINTS, 1)) < _NEAR_FRACTION
    points = np.where(is_near, near, rng.uniform(-0.5, 0.5, near.shape)).clip(-0.5, 0.499)
    cells = ((points + 0.5) * _SAMPLING_SIDE).astype(int)
    is_inside = voxelize_solid(mesh, _SAMPLING_SIDE)[tuple(cells.T)]
    # The voxels extend about half a cell beyond the faces, so the zero level set is offset to
    # match.
    offset_distances = build_tree(surface).query(points, eps=0.5)[0] - 0.5 / _SAMPLING_SIDE
    distances = np.where(is_inside, -1, 1) * np.abs(offset_distances).clip(1e-3)
    return {"sample_points": points, "signed_distances": distances}


def _derive_fine_targets(mesh: Mesh, _: Poses) -> Arrays:
    grid = voxelize_solid(mesh, FINE_SIDE)
    states = octree_states(grid, ROOT_SIDE)
    return {
        f"states_{side}": np.asarray(level_states)
        for side, level_states in zip(OCTREE_SIDES, states, strict=False)
    } | {
        "fine_voxels": np.packbits(grid, axis=2),
        "layers": np.asarray(encode_shape_layers(grid, LAYERS).depths)[..., ::2, ::2],
    }


def _mirror_array(name: str, values: np.ndarray) -> np.ndarray:
    if name.endswith("points"):
        return values * _MIRROR_X
    if name == "voxels":
        return values.reshape(len(values), VOXEL_SIDE, -1)[:, ::-1].reshape(values.shape)
    if name == "layers":
        # The two views along x are swapped. The others are flipped along their first axis, x.
        return np.concatenate([values[:, :, 1::-1], values[:, :, 2:, ::-1]], axis=2)
    return values if name == "signed_distances" else values[:, ::-1]


def _mirror_targets(arrays: Arrays) -> Arrays:
    return {name: _mirror_array(name, values) for name, values in arrays.items()}


def _make_zeros(dtype: type, **shapes: tuple[int, ...]) -> Arrays:
    return {name: np.zeros(shape, dtype) for name, shape in shapes.items()}


POINTS = Targets(
    "points 1", _make_zeros(np.float16, points=(STORED_POINTS, 3)), _derive_points, _mirror_targets
)
VOXELS = Targets(
    "voxels 1", _make_zeros(np.uint8, voxels=(VOXEL_BYTES,)), _derive_voxels, _mirror_targets
)
POINTS_AND_VOXELS = Targets(
    "points and voxels 1",
    POINTS.blank | VOXELS.blank,
    lambda mesh, pose: _derive_points(mesh, pose) | _derive_voxels(mesh, pose),
    _mirror_targets,
)
SAMPLES = Targets(
    "samples 3",
    _make_zeros(np.float16, sample_points=(STORED_POINTS, 3), signed_distances=(STORED_POINTS,)),
    _derive_signed_distances,
    _mirror_targets,
)
# Voxelisation dominates the cost, so the octree and the shape layers share one cache entry.
_FINE_TARGETS = Targets(
    "fine 1",
    _make_zeros(
        np.uint8,
        fine_voxels=(FINE_SIDE, FINE_SIDE, FINE_SIDE // 8),
        layers=(LAYERS, 6, LAYER_SIDE, LAYER_SIDE),
        **{f"states_{side}": (side,) * 3 for side in OCTREE_SIDES},
    ),
    _derive_fine_targets,
    _mirror_targets,
)
OCTREES = _FINE_TARGETS._replace(unread=("layers",))
SHAPE_LAYERS = _FINE_TARGETS._replace(unread=tuple(_FINE_TARGETS.blank.keys() - {"layers"}))


def convert_to_view_frame(targets: Targets) -> Targets:
    """Adapts targets to the cuboid that faces the camera.

    Args:
        targets: Targets in the object's canonical frame.

    Returns:
        Targets that are derived in the view cuboid, under a separate cache key.
    """

    def derive(mesh: Mesh, pose: Poses) -> Arrays:
        cuboid = compute_view_cuboid(pose)
        vertices = np.asarray(mesh.vertices) @ np.asarray(cube_from_cube(cuboid, pose)).T
        return targets.derive(mesh._replace(vertices=vertices), cuboid)

    return targets._replace(key=f"{targets.key} view", derive=derive, depend_on_view=True)
