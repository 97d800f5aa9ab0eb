"""The last row of Table 3, which is `paper`."""

from relnet_jax.configs.paper import get_config

__all__ = ["get_config"]
