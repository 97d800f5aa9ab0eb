"""The paper's first implicit baseline: each object's feature aggregates pairwise effects."""

from ml_collections import ConfigDict
from relnet_jax.configs import factored3d


def get_config() -> ConfigDict:
    config = factored3d.get_config()
    config.update(model={"context": "interaction"})
    return config
