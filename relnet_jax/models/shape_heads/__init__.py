"""The exchangeable shape heads. `config.model.shape.head` selects one."""

from importlib import metadata

from ml_collections import FrozenConfigDict

from relnet_jax.errors import InputError
from relnet_jax.models.shape_heads.base import (
    ShapeHead,
    Surface,
    features_at,
    grid_surface,
    voxel_losses,
)
from relnet_jax.models.shape_heads.mesh_rcnn import MeshRCNN
from relnet_jax.models.shape_heads.occupancy import OccupancyNetwork
from relnet_jax.models.shape_heads.octree import OctreeDecoder
from relnet_jax.models.shape_heads.pixel2mesh import Pixel2Mesh
from relnet_jax.models.shape_heads.points import PointSet
from relnet_jax.models.shape_heads.shape_layers import NestedLayers
from relnet_jax.models.shape_heads.targets import POINTS, VOXELS, convert_to_view_frame
from relnet_jax.models.shape_heads.voxels import VoxelCode, VoxelConvolutions, VoxelTubes
from relnet_jax.structures import Targets

HEADS: dict[str, type[ShapeHead]] = {
    "voxel_code": VoxelCode,
    "voxel_conv": VoxelConvolutions,
    "voxel_tubes": VoxelTubes,
    "octree": OctreeDecoder,
    "shape_layers": NestedLayers,
    "occupancy": OccupancyNetwork,
    "points": PointSet,
    "pixel2mesh": Pixel2Mesh,
    "mesh_rcnn": MeshRCNN,
}

__all__ = [
    "HEADS",
    "POINTS",
    "VOXELS",
    "ShapeHead",
    "Surface",
    "Targets",
    "features_at",
    "get_head_targets",
    "grid_surface",
    "make_head",
    "voxel_losses",
]


def make_head(config: FrozenConfigDict) -> ShapeHead:
    """Constructs a shape head from `HEADS`, or from an installed package's entry point.

    Args:
        config: `config.model.shape`.

    Returns:
        The unbound head that `config.head` names.

    Raises:
        InputError: If no head has that name.
    """
    if config.head in HEADS:
        return HEADS[config.head](config)
    entry_points = metadata.entry_points(group="relnet_jax.shape_heads")
    if config.head not in entry_points.names:
        raise InputError(
            f"config.model.shape.head must be one of "
            f"{', '.join([*HEADS, *sorted(entry_points.names)])}, or an installed package's "
            f"entry point, got {config.head!r}"
        )
    return entry_points[config.head].load()(config)


def get_head_targets(config: FrozenConfigDict) -> Targets | None:
    """Returns the specification of the arrays to derive from each ground-truth mesh.

    Args:
        config: `config.model.shape`.

    Returns:
        The head's targets in `config.frame`, or None if it trains on shape codes.

    Raises:
        InputError: If `config.head` names no head.
    """
    targets = make_head(config).targets()
    return convert_to_view_frame(targets) if targets and config.frame == "view" else targets
