"""Helpers of the two tasks that read shapes instead of photos."""

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from relnet_jax.errors import InputError
from relnet_jax.structures import VOXEL_SIDE, Labels


def select_first_shapes(labels: Labels) -> Labels:
    """Returns the labels of each photo's first object with a shape, without the object axis.

    Objects arrive shuffled, so this is a uniform sample, and no batch row is spent on padding.
    """
    first_indices = jnp.argmax(labels.has_shape, axis=1)
    photo_indices = jnp.arange(len(first_indices))
    per_object = labels.drop_photo_fields()
    return jax.tree.map(lambda array: array[photo_indices, first_indices], per_object)


def check_encoder_config(config: ConfigDict, section: str, reads_voxels: bool = True) -> None:
    """Raises `InputError` unless the layers of `config.model[section]` fit the voxel grid."""
    patch_side, widths = config.model[section].patch_side, config.model[section].widths
    if not widths or (reads_voxels and VOXEL_SIDE % (patch_side * 2 ** len(widths))):
        raise InputError(
            f"config.model.{section}: patch_side, doubled once per width, must divide "
            f"{VOXEL_SIDE}; got patch_side {patch_side} and widths {widths}"
        )
