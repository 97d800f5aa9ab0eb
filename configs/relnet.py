"""The last row of Tables 1, 2 and 4, which is `paper`."""

from relnet_jax.configs.paper import get_config

__all__ = ["get_config"]
