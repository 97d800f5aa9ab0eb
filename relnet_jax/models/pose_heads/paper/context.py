"""The paper's implicit baselines: objects exchange features, and predict no relation."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from relnet_jax.geometry.order_statistics import select_max
from relnet_jax.geometry.transforms.relations import make_pair_mask
from relnet_jax.layers.blocks import DenseLayers, apply_output_dense
from relnet_jax.structures import Inputs

Embeddings = Float[Array, "batch objects width"]


class Interaction(nn.Module):
    """InteractionNet: adds the channelwise maximum of the other objects' effects."""

    @nn.compact
    def __call__(self, embeddings: Embeddings, inputs: Inputs, train: bool) -> Embeddings:
        pair_mask = make_pair_mask(inputs.mask) & inputs.sender_mask[:, None]
        endpoints = jnp.broadcast_arrays(embeddings[:, :, None], embeddings[:, None])
        effects = DenseLayers(embeddings.shape[-1], 3)(
            jnp.concatenate(endpoints, -1), train, pair_mask
        )
        max_effects = select_max(jnp.where(pair_mask[..., None], effects, -jnp.inf), axis=2)
        return embeddings + jnp.where(pair_mask.any(axis=2)[..., None], max_effects, 0)


class GraphConvolution(nn.Module):
    """Two layers over an adjacency learned from dot products, added to each object's feature."""

    @nn.compact
    def __call__(self, embeddings: Embeddings, inputs: Inputs, train: bool) -> Embeddings:
        width, object_count = embeddings.shape[-1], inputs.mask.shape[1]
        # Zeroing the padding keeps its NaNs out of the matrix products.
        x = jnp.where(inputs.mask[..., None], embeddings, 0)
        queries = apply_output_dense(x, width, "query")
        affinity = queries @ apply_output_dense(x, width, "key").swapaxes(1, 2)
        edge_mask = inputs.sender_mask[:, None] | jnp.eye(object_count, dtype=bool)[None]
        adjacency = nn.softmax(affinity / math.sqrt(width), where=edge_mask).astype(x.dtype)
        for _ in range(2):
            x += DenseLayers(width, 1)(adjacency @ x, train, inputs.mask)
        return x


CONTEXTS: dict[str, type[nn.Module]] = {"interaction": Interaction, "graph": GraphConvolution}
