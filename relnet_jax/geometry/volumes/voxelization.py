"""Exact voxelisation of padded triangle meshes, under `jit`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from relnet_jax.geometry.meshes.surfaces import gather_face_corners, get_face_mask
from relnet_jax.geometry.volumes.shape_layers import compute_depth_maps, find_enclosed_cells
from relnet_jax.structures import Mesh

_COLUMN_BATCH_SIZE = 2048
# In cells. Assigns a face on a cell boundary to the higher cell, regardless of rounding.
_BOUNDARY_OFFSET = 1e-3
# Cells overlap slightly, so that rounding leaves no gap.
_CELL_HALF_EXTENT = 0.5 + _BOUNDARY_OFFSET / 4


@functools.partial(jax.jit, static_argnames=("side", "solid"))
def voxelize_mesh(mesh: Mesh, side: int = 32, solid: bool = True) -> Bool[Array, "side side side"]:
    """Voxelises a mesh with exact triangle-cell intersection tests.

    Unlike `voxelize`, it supports padding, `jit` and `vmap`, and finds every cell that a face
    intersects, however slightly.

    Args:
        mesh: One mesh in [-0.5, 0.5]³, optionally padded, open or inconsistently wound. If it is
            traced, geometry outside that cube is ignored.
        side: The static number of cells per axis.
        solid: Whether to also fill the cells that the surface encloses. Static.

    Returns:
        Booleans `[side, side, side]`, indexed [x, y, z], whose cells fill [-0.5, 0.5]³.
    """
    if len(mesh.faces) == 0:
        return jnp.zeros((side,) * 3, bool)
    triangles = (jax.lax.stop_gradient(gather_face_corners(mesh)).astype(jnp.float32) + 0.5) * side
    # A face on the cube's upper boundary has no higher cell, and goes to the last one.
    triangles = jnp.where(
        jnp.abs(triangles - side) < 2 * _BOUNDARY_OFFSET,
        side - _BOUNDARY_OFFSET,
        triangles + _BOUNDARY_OFFSET,
    )
    face_mask = get_face_mask(mesh)
    run_deltas = jnp.zeros((side + 1, side, side), jnp.int32)
    max_faces_per_pass = 2**30 // side**2  # Keeps the total column count within int32.
    for first in range(0, len(triangles), max_faces_per_pass):
        faces = slice(first, first + max_faces_per_pass)
        run_deltas = _mark_runs(run_deltas, triangles[faces], face_mask[faces])
    surface = jax.lax.scan(
        lambda runs, delta: (runs + delta, runs + delta > 0),
        jnp.zeros_like(run_deltas[0]),
        run_deltas[:-1],
    )[1]
    return _fill_cavities(surface) if solid else surface


def _mark_runs(
    run_deltas: Int[Array, "x side side"],
    triangles: Float[Array, "faces 3 3"],
    face_mask: Bool[Array, " faces"],
) -> Int[Array, "x side side"]:
    """Adds 1 to `run_deltas` where a run of intersected cells along x starts, and -1 after it.

    Iterates over the yz columns of each face's bounding box, in batches of a fixed size.
    """
    side = run_deltas.shape[1]
    first = (
        jnp.floor(triangles[..., 1:].min(axis=1) + 0.5 - _CELL_HALF_EXTENT)
        .clip(0, side)
        .astype(jnp.int32)
    )
    last = jnp.floor(triangles[..., 1:].max(axis=1) - 0.5 + _CELL_HALF_EXTENT).clip(-1, side - 1)
    extents = (last.astype(jnp.int32) + 1 - first).clip(0)
    counts = jnp.where(face_mask, extents[:, 0] * extents[:, 1], 0)
    ends = jnp.cumsum(counts, dtype=jnp.int32)

    def mark_batch(batch_index: Array, run_deltas: Array) -> Array:
        first_column = batch_index * _COLUMN_BATCH_SIZE
        column_indices = first_column + jnp.arange(_COLUMN_BATCH_SIZE, dtype=jnp.int32)
        face = jnp.searchsorted(ends, column_indices, side="right").clip(max=len(ends) - 1)
        index_in_face = column_indices - (ends - counts)[face]
        offset_y, offset_z = jnp.divmod(index_in_face, extents[face, 1].clip(1))
        y, z = first[face, 0] + offset_y, first[face, 1] + offset_z
        centers = jnp.stack([jnp.zeros_like(y), y, z]).astype(jnp.float32) + 0.5
        low, high = _compute_intersection_range(triangles[face].transpose(1, 2, 0) - centers[None])
        start, stop = jnp.ceil(low).clip(0, side), (jnp.floor(high) + 1).clip(0, side)
        is_hit = ((column_indices < ends[-1]) & (start < stop)).astype(jnp.int32)
        x = jnp.stack([start, stop]).astype(jnp.int32)
        return run_deltas.at[x, y[None], z[None]].add(jnp.stack([is_hit, -is_hit]), mode="drop")

    return jax.lax.fori_loop(0, -(-ends[-1] // _COLUMN_BATCH_SIZE), mark_batch, run_deltas)


def _compute_intersection_range(
    triangles: Float[Array, "3 3 columns"],
) -> tuple[Float[Array, " columns"], Float[Array, " columns"]]:
    """Returns the range of x in which a unit cube centred at (x, 0, 0) intersects each triangle.

    Tests 13 separating axes: the cube's 3 normals, the triangle's normal, and the 9 cross products
    of their edges.
    """
    edges = jnp.roll(triangles, -1, axis=0) - triangles
    cube_axes = jnp.broadcast_to(jnp.eye(3, dtype=edges.dtype)[..., None], edges.shape)
    edge_axes = jnp.cross(cube_axes[:, None], edges[None], axis=2).reshape(9, 3, -1)
    normal = jnp.cross(edges[:1], edges[1:2], axis=1)
    x, y, z = jnp.concatenate([cube_axes, normal, edge_axes]).swapaxes(0, 1)
    a, b, c = (x * corner[:1] + y * corner[1:2] + z * corner[2:] for corner in triangles)
    radius = _CELL_HALF_EXTENT * (jnp.abs(x) + jnp.abs(y) + jnp.abs(z))
    lower = jnp.minimum(jnp.minimum(a, b), c) - radius
    upper = jnp.maximum(jnp.maximum(a, b), c) + radius
    # On an axis perpendicular to x, the projections overlap either for all x or for none.
    unbounded = jnp.where((lower <= 0) & (upper >= 0), jnp.inf, -jnp.inf)
    low = jnp.where(x == 0, -unbounded, jnp.where(x > 0, lower, upper) / x)
    high = jnp.where(x == 0, unbounded, jnp.where(x > 0, upper, lower) / x)
    return low.max(axis=0), high.min(axis=0)


def _fill_cavities(surface: Bool[Array, "side side side"]) -> Bool[Array, "side side side"]:
    """Adds to `surface` the cells that are not 6-connected to the exterior."""

    def flood_step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        padded = jnp.pad(state[0], 1)
        enclosed = state[0]
        for start in np.concatenate([1 - np.eye(3, dtype=int), 1 + np.eye(3, dtype=int)]):
            enclosed &= jax.lax.slice(padded, start.tolist(), (start + len(surface)).tolist())
        return enclosed | surface, ((enclosed | surface) != state[0]).any()

    # Cells visible along an axis are exterior, so the flood fill needs few iterations.
    occluded = find_enclosed_cells(compute_depth_maps(surface))
    return jax.lax.while_loop(lambda state: state[1], flood_step, (occluded, jnp.array(True)))[0]
