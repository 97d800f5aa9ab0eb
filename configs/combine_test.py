"""Table 3: trained as `multitask`, and combined at inference."""

from ml_collections import ConfigDict
from relnet_jax.configs import multitask


def get_config() -> ConfigDict:
    config = multitask.get_config()
    config.update(model={"combine": True})
    return config
