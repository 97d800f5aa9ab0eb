"""One photo of a room in, every object's 3D pose and shape out."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from relnet_jax.inference.model import Model

__all__ = ["load"]


def load(source: str | os.PathLike[str] | None = None) -> "Model":
    """Loads a trained model, ready for `predict`.

    Args:
        source: A run directory or a model file. By default, the shipped model.

    Raises:
        InputError: If `source` is missing or corrupt, or predicts nothing from a photo.
    """
    # A late import keeps the combiner and the geometry as quick to import as JAX itself.
    from relnet_jax.inference.model import Model

    return Model.load(source)
