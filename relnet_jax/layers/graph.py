"""Layers on the vertices of a mesh."""

from collections.abc import Callable

import flax.linen as nn
from jaxtyping import Array, Float

from relnet_jax.geometry.meshes.topology import Topology
from relnet_jax.geometry.meshes.vertex_features import graph_convolution
from relnet_jax.layers.initializers import init_normal


class GraphConvolution(nn.Module):
    """`graph_convolution` with trainable weights, for one mesh. Computes in its input's dtype.

    Attributes:
        features: Number of output channels per vertex.
        kernel_init: Initialiser of the vertex and neighbour kernels.
    """

    features: int
    kernel_init: Callable[..., Array] = init_normal

    @nn.compact
    def __call__(
        self, x: Float[Array, "vertices inputs"], topology: Topology
    ) -> Float[Array, "vertices features"]:
        shape = x.shape[-1], self.features
        own_kernel = self.param("own_kernel", self.kernel_init, shape)
        neighbour_kernel = self.param("neighbour_kernel", self.kernel_init, shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return graph_convolution(
            x, topology, *(w.astype(x.dtype) for w in (own_kernel, neighbour_kernel, bias))
        )
