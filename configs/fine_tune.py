"""Fine-tunes the shipped model on a few hundred objects, at a low learning rate.

relnet train --config fine_tune --init-from shipped --data DATA --workdir RUN
"""

from ml_collections import ConfigDict
from relnet_jax.configs import photo


def get_config() -> ConfigDict:
    config = photo.get_config()
    # A small data set is soon overfitted, so standard deviations fitted to it would be far too low.
    config.update(steps=400, loss={"spread": 0.0}, optimizer={"learning_rate": 1e-4})
    config.requires_init_from = True
    return config
