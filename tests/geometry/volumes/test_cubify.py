import jax
import numpy as np
import pytest
import trimesh

from relnet_jax.geometry.volumes.cubify import cubify

SHAPE = (4, 5, 6)


def list_boundary_quads(grid):
    """Returns the doubled centre and the outward normal of each boundary quad."""
    padded_grid, quads = np.pad(grid, 1), []
    for cell in np.argwhere(grid):
        for normal in np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)]):
            if not padded_grid[tuple(cell + 1 + normal)]:
                quads.append((*(2 * cell + 1 + normal), *normal))
    return sorted(quads)


def to_unpadded_trimesh(mesh):
    vertices, faces, vertex_mask, face_mask = map(np.asarray, mesh)
    return trimesh.Trimesh(vertices[vertex_mask], faces[face_mask], process=False)


def test_cubify_gives_each_boundary_quad_once_and_outward_facing():
    densities = np.array([0, 0.05, 0.5, 0.9, 1])[:, None, None, None]
    grids = np.random.default_rng(1).random((5, *SHAPE)) < densities
    grids = np.concatenate([grids, [np.indices(SHAPE).sum(axis=0) % 2 == 0]])
    results = jax.device_get(jax.vmap(cubify)(np.where(grids, 0.6, 0.5)))
    assert not results.overflowed.any()
    assert not results.mesh.vertex_mask[0].any() and not results.mesh.face_mask[0].any()
    for row, grid in list(enumerate(grids))[1:]:
        mesh = to_unpadded_trimesh(field[row] for field in results.mesh)
        centers = mesh.triangles.min(axis=1) + mesh.triangles.max(axis=1) + 1
        triangle_keys = np.round(np.c_[centers * SHAPE, mesh.face_normals]).astype(int)
        assert sorted(map(tuple, triangle_keys)) == sorted(2 * list_boundary_quads(grid))
        assert sorted(map(tuple, mesh.edges)) == sorted(map(tuple, mesh.edges[:, ::-1]))
        assert mesh.volume == pytest.approx(grid.mean(), abs=1e-5)
        assert mesh.referenced_vertices.all()
        assert len(np.unique(mesh.vertices, axis=0)) == results.vertex_count[row]
        assert len(mesh.vertices) == results.vertex_count[row]
        assert len(mesh.faces) == results.face_count[row]


@pytest.mark.parametrize(
    ("vertices", "faces", "valid_faces"), [(12, 20, 20), (8, 20, 10), (12, 19, 19)]
)
def test_cubify_reports_overflow_and_leaves_a_valid_mesh(vertices, faces, valid_faces):
    result = cubify(np.ones((2, 1, 1), bool), max_vertices=vertices, max_faces=faces)
    assert (result.vertex_count, result.face_count, result.overflowed) == (12, 20, valid_faces < 20)
    assert result.mesh.faces.shape == (faces, 3) and np.max(result.mesh.faces) < vertices
    assert len(to_unpadded_trimesh(result.mesh).faces) == valid_faces
