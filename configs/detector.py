"""The detector alone, on the paper's trunk. Every row of Tables 2 and 4 uses its boxes."""

from ml_collections import ConfigDict
from relnet_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.update(model={"poses": False, "detector": {"channels": 256}})
    return config
