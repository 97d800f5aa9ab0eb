"""PyTorch3D references for the voxel, implicit-surface and cuboid cases. Runs on Python 3.9."""

import numpy as np
import torch
from pytorch3d import ops
from pytorch3d.loss.point_mesh_distance import point_face_distance

from benchmarks.toolbox import Workload


def setup_cubify(grids: np.ndarray, capacity: int) -> Workload:
    # PyTorch3D's grids are indexed [z, y, x].
    voxels = torch.from_numpy(grids).permute(0, 3, 2, 1).contiguous()

    def run_workload() -> tuple:
        meshes = ops.cubify(voxels, 0.5, align="corner")
        # PyTorch3D's vertices span [-1, 1], twice relnet's range.
        return meshes.verts_padded() / 2, meshes.faces_padded(), meshes.num_verts_per_mesh()

    return run_workload


def setup_cuboid_iou(corners: np.ndarray, **_: np.ndarray) -> Workload:
    a, b = torch.from_numpy(corners[:, :, [0, 4, 6, 2, 1, 5, 7, 3]]).contiguous()
    return lambda: ops.box3d_overlap(a, b)[1]


def _compute_squared_distances(points: torch.Tensor, triangles: torch.Tensor) -> torch.Tensor:
    first_indices = torch.zeros(1, dtype=torch.int64)
    # By default, faces with an area under 0.005 would count as their edges alone.
    return point_face_distance(points, first_indices, triangles, first_indices, len(points), 1e-12)


def setup_distances(points: np.ndarray, vertices: np.ndarray, faces: np.ndarray) -> Workload:
    inputs = torch.from_numpy(points), torch.from_numpy(vertices[faces])
    return lambda: _compute_squared_distances(*inputs)


def setup_distance_gradients(
    points: np.ndarray, vertices: np.ndarray, faces: np.ndarray
) -> Workload:
    leaves = [torch.from_numpy(array).requires_grad_() for array in (points, vertices)]
    corners = torch.from_numpy(faces).long()
    return lambda: torch.autograd.grad(
        _compute_squared_distances(leaves[0], leaves[1][corners]).sum(), leaves
    )
