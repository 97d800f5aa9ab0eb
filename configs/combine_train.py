"""Table 3: trained as `relnet`, with the unary estimates at inference."""

from ml_collections import ConfigDict
from relnet_jax.configs import paper


def get_config() -> ConfigDict:
    config = paper.get_config()
    config.update(model={"combine": False})
    return config
