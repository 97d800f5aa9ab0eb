"""Config overrides that are Python values."""

from pathlib import Path

import numpy as np
import pytest

from relnet_jax.configuration import flatten_config, load_config
from relnet_jax.errors import InputError


@pytest.mark.parametrize(
    ("key", "override", "expected"),
    [
        ("steps", 20, 20),
        ("steps", "20", 20),
        ("steps", np.int64(20), 20),
        ("model.lam", 2, 2.0),
        ("model.lam", np.float32(0.5), 0.5),
        ("model.relations", False, False),
        ("model.relations", "false", False),
        ("data.image_size", [64, np.int32(96)], (64, 96)),
        ("data.image_size", "64,96", (64, 96)),
        ("data.repeats", 3, (3,)),
        ("model.backbone.weights", Path("weights"), "weights"),
    ],
)
def test_override_takes_the_type_of_its_key(key, override, expected):
    actual = flatten_config(load_config("tiny", {key: override}).to_dict())[key]
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("key", "override", "message"),
    [
        ("steps", 2.5, "expected an integer"),
        ("steps", True, "expected an integer"),
        ("model.lam", None, "expected a number"),
        ("model.relations", 1, "expected true or false"),
        ("model.dtype", 16, "expected a string"),
        ("data.image_size", (64.5, 96), "expected integers"),
        (3, 20, "no such key"),
    ],
)
def test_override_of_another_type_is_rejected(key, override, message):
    with pytest.raises(InputError, match=f"{key}.*{message}"):
        load_config("tiny", {key: override})
