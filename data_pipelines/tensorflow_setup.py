"""Imports TensorFlow, which takes seconds, and configures it for input pipelines only."""

import logging

import tensorflow as tf

# TFDS warns about its own use of TensorFlow.
for library in "absl", "tensorflow":
    logging.getLogger(library).setLevel(logging.CRITICAL)

# Otherwise TensorFlow reserves the GPU memory that JAX needs.
tf.config.set_visible_devices([], "GPU")

__all__ = ["tf"]
