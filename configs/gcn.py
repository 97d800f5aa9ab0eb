"""The paper's second implicit baseline: graph convolutions over the objects."""

from ml_collections import ConfigDict
from relnet_jax.configs import factored3d


def get_config() -> ConfigDict:
    config = factored3d.get_config()
    config.update(model={"context": "graph"})
    return config
