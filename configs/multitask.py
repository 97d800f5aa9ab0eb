"""Table 3: relations are learned beside the objects, and never combined with them."""

from ml_collections import ConfigDict
from relnet_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.update(model={"combine": False}, schedule={"joint": 0.0})
    return config
