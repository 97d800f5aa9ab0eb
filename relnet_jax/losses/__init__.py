"""Training losses, as pure JAX functions."""
