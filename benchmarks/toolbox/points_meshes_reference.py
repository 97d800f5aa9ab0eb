"""PyTorch3D references for the cases in points_meshes_relnet.py. Runs on Python 3.9.

Whatever relnet precomputes outside the timed region (edges, neighbours) is cached here too.
"""

import torch
from numpy import ndarray
from pytorch3d import loss, ops
from pytorch3d.structures import Meshes
from pytorch3d.utils import ico_sphere

from benchmarks.toolbox import Workload


def _make_leaves(*arrays: ndarray) -> list[torch.Tensor]:
    return [torch.from_numpy(array).requires_grad_() for array in arrays]


def _make_meshes(vertices: ndarray, faces: ndarray) -> Meshes:
    meshes = Meshes(*_make_leaves(vertices), torch.from_numpy(faces).long())
    # A leaf in the packed layout, so that the backward pass excludes unpacking.
    meshes._verts_packed = meshes.verts_packed().detach().requires_grad_()
    return meshes


def _append_gradients(value: torch.Tensor, *leaves: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return (value, *torch.autograd.grad(value, leaves))


def setup_neighbours(a: ndarray, b: ndarray, k: int) -> Workload:
    return lambda: ops.knn_points(torch.from_numpy(a), torch.from_numpy(b), K=k).dists


def setup_chamfer(a: ndarray, b: ndarray) -> Workload:
    return lambda: loss.chamfer_distance(torch.from_numpy(a), torch.from_numpy(b))[0]


def setup_chamfer_gradients(a: ndarray, b: ndarray) -> Workload:
    leaves = _make_leaves(a, b)
    return lambda: _append_gradients(loss.chamfer_distance(*leaves)[0], *leaves)


def setup_scores(a: ndarray, b: ndarray, a_normals: ndarray, b_normals: ndarray) -> Workload:
    """PyTorch3D has no F1 or unsquared Chamfer, but Mesh R-CNN builds them on its search."""
    points = [torch.from_numpy(array) for array in (a, b)]
    normals = [torch.from_numpy(array) for array in (a_normals, b_normals)]

    def score_direction(source: int, target: int) -> tuple[torch.Tensor, ...]:
        neighbours = ops.knn_points(points[source], points[target])
        nearest = ops.knn_gather(normals[target], neighbours.idx)[:, :, 0]
        distances = neighbours.dists.sqrt()
        within_threshold = (distances < torch.tensor([0.1, 0.3, 0.5])).float().mean(1)
        return (
            distances.mean(),
            torch.cosine_similarity(normals[source], nearest, 2).abs().mean(),
            within_threshold,
        )

    def run_workload() -> tuple[torch.Tensor, ...]:
        forward, backward = score_direction(0, 1), score_direction(1, 0)
        f1 = 2 * forward[2] * backward[2] / (forward[2] + backward[2])
        return forward[0] + backward[0], (forward[1] + backward[1]) / 2, f1.mean(0)

    return run_workload


def setup_sampling(vertices: ndarray, faces: ndarray, count: int) -> Workload:
    meshes = _make_meshes(vertices, faces)

    def run_workload() -> tuple[torch.Tensor, ...]:
        points, normals = ops.sample_points_from_meshes(meshes, count, return_normals=True)
        return _append_gradients((points * normals).mean(), meshes.verts_packed())

    return run_workload


def setup_face_normals(vertices: ndarray, faces: ndarray) -> Workload:
    meshes = _make_meshes(vertices, faces)
    packed = meshes.verts_packed().detach(), meshes.faces_packed()
    return lambda: ops.mesh_face_areas_normals(*packed)


def setup_face_normal_gradients(vertices: ndarray, faces: ndarray) -> Workload:
    meshes = _make_meshes(vertices, faces)

    def run_workload() -> tuple[torch.Tensor, ...]:
        _, normals = ops.mesh_face_areas_normals(meshes.verts_packed(), meshes.faces_packed())
        return _append_gradients(normals[:, 0].square().mean(), meshes.verts_packed())

    return run_workload


def setup_vertex_normals(vertices: ndarray, faces: ndarray) -> Workload:
    meshes = _make_meshes(vertices, faces)

    @torch.no_grad()
    def run_workload() -> torch.Tensor:
        meshes._compute_vertex_normals(refresh=True)
        return meshes.verts_normals_packed()

    return run_workload


def setup_edges(vertices: ndarray, faces: ndarray) -> Workload:
    meshes = _make_meshes(vertices, faces)

    def run_workload() -> torch.Tensor:
        meshes._compute_edges_packed(refresh=True)
        return meshes.edges_packed()

    return run_workload


def setup_edge_loss(vertices: ndarray, faces: ndarray) -> Workload:
    meshes = _make_meshes(vertices, faces)
    meshes.edges_packed()
    return lambda: _append_gradients(loss.mesh_edge_loss(meshes), meshes.verts_packed())


def setup_laplacian_loss(vertices: ndarray, faces: ndarray) -> Workload:
    meshes = _make_meshes(vertices, faces)
    meshes.laplacian_packed()
    return lambda: _append_gradients(loss.mesh_laplacian_smoothing(meshes), meshes.verts_packed())


def setup_subdivision(vertices: ndarray, faces: ndarray, features: ndarray) -> Workload:
    """Uses the faster variant for shared faces, which computes one mesh's edges per call."""
    meshes = Meshes(torch.from_numpy(vertices), torch.from_numpy(faces).long())
    layer = ops.SubdivideMeshes(meshes)

    def run_workload() -> tuple[torch.Tensor, ...]:
        subdivided, subdivided_features = layer(meshes, torch.from_numpy(features))
        return subdivided.verts_padded(), subdivided_features

    return run_workload


def setup_icosphere(level: int) -> Workload:
    return lambda: ico_sphere(level).verts_packed()


def setup_graph_convolution(
    vertices: ndarray, faces: ndarray, features: ndarray, kernels: ndarray
) -> Workload:
    packed_edges = _make_meshes(vertices, faces).edges_packed()
    (x,) = _make_leaves(features.reshape(-1, features.shape[-1]))
    layer = ops.GraphConv(*kernels.shape[1:])
    for linear, kernel in zip([layer.w0, layer.w1], kernels):  # noqa: B905
        linear.weight.data, linear.bias = torch.from_numpy(kernel.T.copy()), None

    def run_workload() -> tuple[torch.Tensor, ...]:
        value = layer(x, packed_edges).square().mean()
        value, x_gradient, *weight_gradients = _append_gradients(
            value, x, layer.w0.weight, layer.w1.weight
        )
        return (value, x_gradient, *[array.T for array in weight_gradients])

    return run_workload


def setup_aligned_features(maps: ndarray, pixels: ndarray) -> Workload:
    """Transposes `maps` to PyTorch3D's channels-first layout outside the timed region."""
    side = maps.shape[1]
    leaves = _make_leaves(maps.transpose(0, 3, 1, 2).copy(), pixels)

    def run_workload() -> tuple[torch.Tensor, ...]:
        grid = leaves[1] * (2 / side) - 1
        sampled = ops.vert_align(leaves[0], grid, padding_mode="border", align_corners=False)
        value, map_gradients, pixel_gradients = _append_gradients(sampled.square().mean(), *leaves)
        return value, map_gradients.permute(0, 2, 3, 1), pixel_gradients

    return run_workload
