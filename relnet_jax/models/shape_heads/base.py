"""The interface of shape heads, and the functions that they share."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from ml_collections import FrozenConfigDict

from relnet_jax.geometry.meshes.vertex_features import aligned_features, project_points
from relnet_jax.geometry.order_statistics import select_max
from relnet_jax.geometry.transforms.object_frames import camera_from_cube
from relnet_jax.geometry.volumes.isosurfaces import isosurface
from relnet_jax.losses.common import compute_mean_cross_entropy
from relnet_jax.models.voxel_autoencoder import unpack_voxels
from relnet_jax.structures import VOXEL_SIDE, Poses, ShapeFeatures, Targets

# Losses by name: `[objects]`, or a tuple of that and a mask if only some objects count.
ObjectLosses = dict[str, Any]


class Surface(NamedTuple):
    """One shape in the unit cube, as NumPy arrays. If `faces` is None, it is a point set."""

    vertices: Float[np.ndarray, "vertices 3"]
    faces: np.ndarray | None
    voxels: Bool[np.ndarray, "32 32 32"] | None = None  # If the head predicts a volume.


class ShapeHead(nn.Module):
    """Predicts a shape in the unit cube of `features.cuboid`.

    A subclass implements `targets`, `losses`, `__call__` and `surface`, as docs/architecture.md
    shows. `__call__` must use every parameter.

    Attributes:
        config: `config.model.shape`.
    """

    config: FrozenConfigDict
    # Occupancy threshold after `normalize_by_local_peak`, tuned per head on validation rooms.
    THRESHOLD: ClassVar[float] = 0.8

    def targets(self) -> Targets | None:
        """Returns the specification of the arrays that `losses` needs from each true mesh."""
        raise NotImplementedError

    def losses(self, features: ShapeFeatures, targets: dict[str, Array]) -> ObjectLosses:
        """Computes the training losses.

        Args:
            features: Shape features, with one leading axis of objects.
            targets: The arrays that `targets()` specifies, with the same leading axis.

        Returns:
            Losses by name, each `[objects]`.
        """
        raise NotImplementedError

    def __call__(self, features: ShapeFeatures) -> Any:
        """Returns a pytree of arrays with a leading axis of objects. It runs under `jit`."""
        raise NotImplementedError

    def surface(self, output: Any) -> Surface:
        """Converts one object's slice of the `__call__` output to a surface, on the host."""
        raise NotImplementedError

    def sample_entries(self, count: int, *arrays: Array) -> list[Array]:
        """Samples one random block of `count` entries along axis 1, the same for all `arrays`.

        Args:
            count: Number of entries.
            *arrays: `[objects, entries, ...]`, with the entries already shuffled.

        Returns:
            One `[objects, count, ...]` slice per array.
        """
        block_index = jax.random.randint(
            self.make_rng("dropout"), (), 0, arrays[0].shape[1] // count
        )
        return [
            jax.lax.dynamic_slice_in_dim(array, block_index * count, count, axis=1)
            for array in arrays
        ]


def grid_surface(values: Float[np.ndarray, "side side side"], threshold: float) -> Surface:
    """Extracts the isosurface of a grid that fills the unit cube.

    Args:
        values: `[side, side, side]`, where `side` is 32 times a power of two.
        threshold: Cells above this value are occupied.

    Returns:
        The mesh, with the occupancy max-pooled to 32³ as its `voxels`.
    """
    occupied = values > threshold
    while len(occupied) > VOXEL_SIDE:
        occupied = occupied[::2] | occupied[1::2]
        occupied = occupied[:, ::2] | occupied[:, 1::2]
        occupied = occupied[..., ::2] | occupied[..., 1::2]
    return Surface(*isosurface(values, threshold), occupied)


def compute_proportions(cuboid: Poses) -> Float[Array, "objects 1 3"]:
    """Returns the cuboids' sizes divided by their longest side, `[objects, 1, 3]`."""
    return (cuboid.sizes / select_max(cuboid.sizes, axis=-1)[..., None])[..., None, :]


def features_at(
    features: ShapeFeatures, points: Float[Array, "#objects points 3"]
) -> Float[Array, "objects points channels"]:
    """Samples the image features at the projections of 3D points.

    Args:
        features: Shape features, with one leading axis of objects.
        points: Positions in the unit cube, `[objects or 1, points, 3]`. They receive no gradient.

    Returns:
        `[objects, points, channels]`.
    """
    points_camera = camera_from_cube(jax.lax.stop_gradient(points), features.cuboid)
    pixels = jax.vmap(project_points)(points_camera, features.patch_intrinsics)
    return jax.vmap(aligned_features)(features.patch, pixels)


def voxel_losses(
    logits: Float[Array, "objects 32 32 32"], targets: dict[str, Array]
) -> Float[Array, " objects"]:
    """Computes the mean binary cross-entropy of each object's grid.

    Args:
        logits: Occupancy logits, `[objects, 32, 32, 32]`.
        targets: The arrays that `VOXELS` specifies.

    Returns:
        Losses, `[objects]`.
    """
    return compute_mean_cross_entropy(logits, unpack_voxels(targets["voxels"]))


def make_midplane_points(side: int) -> Float[Array, "1 cells 3"]:
    """Returns the cell centres of a `side` by `side` grid on the unit cube's plane z = 0."""
    centers = (jnp.indices((side, side)).reshape(2, -1).T + 0.5) / side - 0.5
    return jnp.pad(centers, [(0, 0), (0, 1)])[None]
