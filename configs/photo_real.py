"""Fine-tunes `photo` on real photos. Generated rooms still supply fronts, televisions and shapes.

relnet train --config photo_real --data ROOMS REAL --init-from RUN --workdir NEW_RUN
"""

from ml_collections import ConfigDict
from relnet_jax.configs import photo


def get_config() -> ConfigDict:
    config = photo.get_config()
    config.update(
        steps=400,
        requires_init_from=True,
        data={"repeats": (1, 6), "crops": (0, 2)},
        optimizer={"learning_rate": 5e-4},
    )
    return config
