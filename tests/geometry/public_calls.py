"""A valid call of each traceable public function of the toolbox, on shared shapes."""

import functools

import jax
import numpy as np
from scipy.spatial.transform import Rotation

from relnet_jax import geometry
from relnet_jax.geometry import Frustum, Mesh, Poses
from relnet_jax.losses import depth as depth_losses
from relnet_jax.losses import shapes as shape_losses
from relnet_jax.metrics import depth as depth_metrics

UTM_OFFSET = np.array([500000.3, 5400000.7, 100.1])
CUBE_CORNERS = np.indices((2, 2, 2), np.float64).reshape(3, -1).T
CUBE_QUADS = np.array(
    [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
)
CUBE = Mesh(CUBE_CORNERS - 0.5, CUBE_QUADS[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3))
POINTS = np.random.default_rng(0).uniform(-1, 1, (16, 3))
INTRINSICS = np.array([[50.0, 0, 4], [0, 50, 3], [0, 0, 1]])
DEPTH = np.random.default_rng(0).uniform(1, 3, (6, 8))
GRID = np.random.default_rng(0).uniform(size=(4, 4, 4)) > 0.5
POSE = Poses(np.array([0, 0, 3.0]), np.ones(3), Rotation.from_rotvec([0, 0.5, 0]).as_matrix())
FRUSTUM = Frustum(np.array([0, 0, 8, 6.0]), INTRINSICS, np.array([2, 4.0]))
CUBOIDS = tuple(field[None] for field in POSE)


def make_calls():
    """Returns a function and its array arguments by name. Encoded inputs are abstract."""
    key, parents = jax.random.key(0), np.zeros((2, 3), np.int32)
    topology = jax.eval_shape(geometry.build_topology, CUBE)
    arguments_by_names = {
        "chamfer_distance unsquared_chamfer_distance nearest_neighbours": (POINTS, POINTS),
        "k_nearest_neighbours": (POINTS, POINTS),
        "f_scores": (POINTS, POINTS, 0.1),
        "normal_consistency": (POINTS,) * 4,
        "unproject normals_from_depth": (DEPTH, INTRINSICS),
        "face_areas face_normals face_areas_and_normals vertex_normals": (CUBE,),
        "build_topology unique_edges subdivide voxelize_mesh": (CUBE,),
        "sample_surface sample_implicit": (key, CUBE),
        "subdivide_features edge_loss laplacian_loss laplacian_offsets": (CUBE.vertices, topology),
        "project_points": (POINTS, INTRINSICS),
        "aligned_features": (DEPTH[..., None], POINTS[:, :2]),
        "winding_numbers mesh_occupancy signed_distances squared_distances_to_mesh": (POINTS, CUBE),
        "voxel_iou": (GRID, GRID / 2),
        "sample_grid": (GRID, POINTS),
        "cubify octree_states encode_octree encode_shape_layers": (GRID,),
        "decode_octree": (jax.eval_shape(geometry.encode_octree, GRID),),
        "decode_shape_layers": (np.zeros((2, 6, 4, 4)),),
        "child_cells": (parents,),
        "child_states": (GRID, parents),
        "cell_centers": (),
        "cuboid_depth_range": (POSE,),
        "camera_from_frustum frustum_from_camera": (POINTS, FRUSTUM),
        "resample_to_frustum resample_to_object": (GRID, POSE, FRUSTUM),
        "cuboid_corners": CUBOIDS,
        "cuboid_iou paired_cuboid_iou": CUBOIDS * 2,
        "scale_invariant_loss depth_errors": (DEPTH, DEPTH),
        "cosine_loss normal_errors": (POINTS, POINTS),
    }
    options = {
        "k_nearest_neighbours": {"k": 2},
        "sample_surface": {"count": 8},
        "sample_implicit": {"uniform": 8, "near": 8},
        "voxelize_mesh": {"side": 4},
        "depth_errors": {"align_scale": True},
    } | {
        name: {"shape": GRID.shape}
        for name in ("cell_centers", "resample_to_frustum", "resample_to_object")
    }
    functions = vars(depth_losses) | vars(shape_losses) | vars(depth_metrics) | vars(geometry)
    return {
        name: (functools.partial(functions[name], **options.get(name, {})), arguments)
        for names, arguments in arguments_by_names.items()
        for name in names.split()
    }
