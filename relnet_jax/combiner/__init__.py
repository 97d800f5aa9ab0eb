"""Merges per-object estimates with pairwise ones, differentiably. Needs JAX alone."""

from relnet_jax.combiner.dense import combine
from relnet_jax.combiner.pmap import pmap_combine
from relnet_jax.combiner.posterior import posterior_std
from relnet_jax.combiner.robust import combine_robust
from relnet_jax.combiner.rotations import combine_rotations

__all__ = ["combine", "combine_robust", "combine_rotations", "pmap_combine", "posterior_std"]
