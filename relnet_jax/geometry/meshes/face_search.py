"""Nearest-face search that never materialises the point-to-face distance matrix."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from relnet_jax.geometry.compaction import find_true_indices, pack_mask
from relnet_jax.geometry.meshes.surfaces import gather_face_corners, get_face_mask
from relnet_jax.geometry.vector_ops import Vector, dot, scale, subtract
from relnet_jax.structures import Mesh

FACE_BLOCK_SIZE = 16
_TILE_SIZE = 32
_MIN_TILED_SIZE = 4096  # With at least this many points and faces, culling is faster on a CPU.
_MORTON_BITS_PER_AXIS = 8

# The corners of each block's faces and their mask, shaped to broadcast against a row of points.
FaceBlocks = tuple[Float[Array, "blocks 3 3 faces 1"], Bool[Array, "blocks faces 1"]]
# Each point's nearest face, and its squared distance.
_NearestFaces = tuple[Int[Array, " points"], Float[Array, " points"]]


def split_into_blocks(mesh: Mesh) -> FaceBlocks:
    """Groups the face corners and the face mask into padded blocks of `FACE_BLOCK_SIZE`."""
    padding = -len(mesh.faces) % FACE_BLOCK_SIZE
    triangles = jnp.pad(gather_face_corners(mesh), ((0, padding), (0, 0), (0, 0)))
    triangles = triangles.reshape(-1, FACE_BLOCK_SIZE, 3, 3, 1).transpose(0, 2, 3, 1, 4)
    return triangles, jnp.pad(get_face_mask(mesh), (0, padding)).reshape(-1, FACE_BLOCK_SIZE, 1)


def find_nearest_faces(points: Float[Array, "points 3"], mesh: Mesh) -> _NearestFaces:
    """Returns each point's nearest face index and squared distance, without gradients."""
    points, mesh = jax.lax.stop_gradient((points, mesh))
    if min(len(points), len(mesh.faces)) < _MIN_TILED_SIZE:
        return _search_all_blocks(points, mesh)
    return jax.lax.platform_dependent(
        points, mesh, cpu=_search_by_tiles, default=_search_all_blocks
    )


def _search_blocks(
    points: Float[Array, "points 3"],
    blocks: FaceBlocks,
    block_indices: Int[Array, " _"],
    count: Array | int,
) -> _NearestFaces:
    """Searches the blocks `block_indices[:count]`."""
    coordinates = list(points.T[:, None])

    # Each lane of a block tracks its own minimum: `argmin` costs 10 times the rest of the loop.
    def update_nearest(iteration: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        block = block_indices[iteration]
        candidates = compute_candidate_distances(coordinates, blocks[0][block])
        squared = functools.reduce(jnp.minimum, candidates)
        min_squared = jnp.minimum(best[0], jnp.where(blocks[1][block], squared, jnp.inf))
        return min_squared, jnp.where(min_squared < best[0], block, best[1])

    infinity = jnp.full((FACE_BLOCK_SIZE, len(points)), jnp.inf, jnp.result_type(points, blocks[0]))
    min_squared, block = jax.lax.fori_loop(
        0, count, update_nearest, (infinity, jnp.zeros(infinity.shape, jnp.int32))
    )
    lane = min_squared.argmin(axis=0)
    faces = jnp.take_along_axis(block, lane[None], axis=0)[0] * FACE_BLOCK_SIZE + lane
    return faces.astype(jnp.int32), min_squared.min(axis=0)


def _search_all_blocks(points: Float[Array, "points 3"], mesh: Mesh) -> _NearestFaces:
    blocks = split_into_blocks(mesh)
    block_count = len(blocks[0])
    return _search_blocks(points, blocks, jnp.arange(block_count, dtype=jnp.int32), block_count)


def _argsort_morton(points: Float[Array, "points 3"], mask: Bool[Array, " points"]) -> Array:
    """Returns the indices that sort `points` along a Morton curve, with padding last."""
    offsets = points - jnp.where(mask[:, None], points, jnp.inf).min(axis=0, keepdims=True)
    normalized = offsets / jnp.where(mask[:, None], offsets, 0).max().clip(1e-30)
    cells = (normalized * (2**_MORTON_BITS_PER_AXIS - 1)).astype(jnp.int32)
    codes = sum(
        ((cells[:, axis] >> bit) & 1) << (3 * bit + axis)
        for bit in range(_MORTON_BITS_PER_AXIS)
        for axis in range(3)
    )
    return jnp.argsort(jnp.where(mask, codes, 8**_MORTON_BITS_PER_AXIS)).astype(jnp.int32)


def _search_by_tiles(points: Float[Array, "points 3"], mesh: Mesh) -> _NearestFaces:
    """Searches tiles of adjacent points, culling the blocks whose bounding boxes are too far."""
    mask = get_face_mask(mesh)
    face_order = _argsort_morton(gather_face_corners(mesh).mean(axis=1), mask)
    blocks = split_into_blocks(Mesh(mesh.vertices, mesh.faces[face_order], None, mask[face_order]))
    corners, corner_mask = blocks[0].transpose(2, 0, 1, 3, 4), blocks[1][None, :, None]
    # Each is [axis, block, 1]. Padding is sorted last, so a non-empty block's first face is valid.
    lows = jnp.where(corner_mask, corners, jnp.inf).min(axis=(2, 3))
    highs = jnp.where(corner_mask, corners, -jnp.inf).max(axis=(2, 3))
    first_corners = jnp.where(corner_mask, corners, jnp.inf)[:, :, 0, 0]

    def search_tile(tile: Array) -> _NearestFaces:
        coordinates = tile.T[:, None]
        to_first_corner = subtract(first_corners, coordinates)
        to_box = [
            jnp.maximum(lows[n] - coordinates[n], coordinates[n] - highs[n]).clip(0)
            for n in range(3)
        ]
        upper_bound = dot(to_first_corner, to_first_corner).min(0, keepdims=True)
        # The factor 1.001 allows for rounding. A NaN compares false, so it culls nothing.
        is_culled = dot(to_box, to_box) > 1.001 * upper_bound
        candidates = pack_mask(~is_culled.all(axis=1))
        block_indices, _ = find_true_indices(candidates, len(is_culled))
        return _search_blocks(tile, blocks, block_indices, candidates.true_count)

    order = _argsort_morton(points, jnp.isfinite(points).all(axis=1))
    order = jnp.pad(order, (0, -len(order) % _TILE_SIZE), mode="edge")
    faces, squared = jax.lax.map(search_tile, points[order].reshape(-1, _TILE_SIZE, 3))
    inverse_order = jnp.zeros(len(points), int).at[order].set(jnp.arange(len(order)))
    return face_order[faces.ravel()[inverse_order]], squared.ravel()[inverse_order]


def compute_candidate_distances(point: Vector, triangle: Float[Array, "3 3 ..."]) -> list[Array]:
    """Returns the squared distances to four points of a triangle, including the nearest.

    All four are clamped to the triangle, so degenerate faces need no tolerance.
    """
    a, b, c = triangle
    ab, ac, bc, from_a = subtract(b, a), subtract(c, a), subtract(c, b), subtract(point, a)
    on_edges = [
        _compute_edge_residual(from_a, ab),
        _compute_edge_residual(from_a, ac),
        _compute_edge_residual(subtract(point, b), bc),
    ]
    # The barycentric coordinate along ac is the point's height over ab, divided by that of c.
    height = subtract(ac, scale(ab, _project_onto_edge(ac, ab)))
    along_ac = jax.lax.stop_gradient(jnp.clip(_project_onto_edge(from_a, height), 0, 1))
    on_face = _compute_edge_residual(subtract(from_a, scale(ac, along_ac)), ab, 1 - along_ac)
    return [dot(offset, offset) for offset in (*on_edges, on_face)]


def _compute_edge_residual(
    offset: Vector, edge: Vector, max_fraction: Array | float = 1.0
) -> Vector:
    """Subtracts from `offset` its projection onto `edge`, clamped to [0, `max_fraction`]."""
    # To first order, the distance does not depend on the nearest point's position on the face.
    fraction = jax.lax.stop_gradient(jnp.clip(_project_onto_edge(offset, edge), 0, max_fraction))
    return subtract(offset, scale(edge, fraction))


def _project_onto_edge(offset: Vector, edge: Vector) -> Array:
    """Returns the projection of `offset` onto `edge`, as a fraction of `edge`."""
    return dot(offset, scale(edge, 1 / jnp.maximum(dot(edge, edge), 1e-30)))
