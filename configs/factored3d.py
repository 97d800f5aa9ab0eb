"""Factored3D (Tulsiani et al., 2018): each object is predicted on its own."""

from ml_collections import ConfigDict
from relnet_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.update(model={"relations": False})
    return config
