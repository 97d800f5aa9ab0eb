"""Mesh refinement by graph convolutions on vertex-aligned image features."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from relnet_jax.geometry.meshes.surfaces import sample_surface
from relnet_jax.geometry.meshes.topology import Topology
from relnet_jax.layers.blocks import apply_dense, apply_output_dense, standardize
from relnet_jax.layers.graph import GraphConvolution
from relnet_jax.losses.shapes import edge_loss
from relnet_jax.models.shape_heads.base import compute_proportions, features_at
from relnet_jax.models.shape_heads.points import compute_chamfer_losses
from relnet_jax.structures import Mesh, Poses, ShapeFeatures

_CONVOLUTION_COUNT = 2
_SHARED_PARAMS = {"variable_axes": {"params": None}, "split_rngs": {"params": False}}

Vertices = Float[Array, "objects vertices 3"]
States = Float[Array, "objects vertices channels"]


class RefinementStage(nn.Module):
    """Updates the vertex states, and displaces the vertices."""

    channels: int
    max_displacement: float  # Along each axis, in unit-cube lengths.
    shared_topology: bool

    @nn.compact
    def __call__(
        self, features: ShapeFeatures, vertices: Vertices, topology: Topology, x: States
    ) -> tuple[Vertices, States]:
        positions = jax.lax.stop_gradient(vertices)
        position_encoding = jnp.concatenate(
            [2 * positions, jnp.sin(6 * positions), jnp.cos(6 * positions)], axis=-1
        )
        x += apply_dense(
            jnp.concatenate([features_at(features, positions), 8 * position_encoding], axis=-1),
            self.channels,
        )
        gain, shift = jnp.split(apply_dense(features.code, 2 * self.channels)[:, None], 2, axis=-1)
        x = x * (1 + gain) + shift
        in_axes = 0, None if self.shared_topology else 0
        convolution = nn.vmap(GraphConvolution, in_axes=in_axes, **_SHARED_PARAMS)  # type: ignore[arg-type]
        for _ in range(_CONVOLUTION_COUNT):
            x += convolution(self.channels)(nn.relu(standardize(x)), topology)
        x = standardize(x)
        return vertices + self.max_displacement * jnp.tanh(apply_output_dense(x, 3) / 2), x


def compute_mesh_losses(
    key: PRNGKeyArray,
    mesh: Mesh,
    topology: Topology,
    true_points: Float[Array, "objects points 3"],
    cuboid: Poses,
) -> tuple[Float[Array, " objects"], Float[Array, " objects"]]:
    """Computes the sampled Chamfer loss and the edge loss.

    Args:
        key: PRNG key for sampling the surfaces.
        mesh: Meshes in the unit cube. Vertices are `[objects, vertices, 3]`; faces may be shared.
        topology: The connectivity, batched if `mesh.faces` is.
        true_points: Ground truth in the unit cube, `[objects, points, 3]`.
        cuboid: The objects' cuboids, `[objects]`.

    Returns:
        Both losses, each `[objects]`.
    """
    axis, proportions = (0 if mesh.faces.ndim == 3 else None), compute_proportions(cuboid)
    mesh = mesh._replace(vertices=mesh.vertices * proportions)
    sample = jax.vmap(sample_surface, (0, Mesh(0, axis, axis, axis), None))  # type: ignore[arg-type]
    points = sample(jax.random.split(key, len(proportions)), mesh, true_points.shape[1])[0]
    edges = jax.vmap(edge_loss, (0, axis))(mesh.vertices, topology)
    return compute_chamfer_losses(points / proportions, true_points, cuboid), edges
