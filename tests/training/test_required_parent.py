"""Configs that fine-tune a trained model."""

import pytest

from relnet_jax import configuration
from relnet_jax.errors import InputError
from relnet_jax.serialization import manifest
from relnet_jax.training.runner import train_model
from tests import factories


@pytest.mark.parametrize("name", ["fine_tune", "photo_real"])
def test_fine_tuning_without_init_from_is_rejected(data, tmp_path, name):
    config = configuration.load_config(name, factories.SMALL_PHOTO)
    with pytest.raises(InputError, match="fine-tunes a trained model; set `init_from`"):
        train_model(config, [data, data], tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_run_stored_without_requires_init_from_can_resume():
    config = configuration.load_config("fine_tune")
    stored_values = config.to_dict()
    del stored_values["requires_init_from"]
    run = manifest.Run(configuration.restore_config(stored_values), None, [], {})
    assert not run.config.requires_init_from and manifest.list_changes(run, config, {}) == []
