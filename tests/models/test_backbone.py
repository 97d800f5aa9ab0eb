import json
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors.numpy

from relnet_jax.errors import InputError
from relnet_jax.layers import pretrained
from relnet_jax.layers.resnet import ResNet, normalize_pixels
from relnet_jax.models import backbone

REFERENCE = json.loads(Path(__file__).with_name("resnet18_reference.json").read_text())
ROW, COLUMN, CHANNEL = np.indices((64, 96, 3))
IMAGE = (ROW * ROW + 3 * ROW * COLUMN // 4 + 5 * COLUMN + 60 * CHANNEL) % 256


def get_variable_shapes(trunk):
    return jax.eval_shape(
        lambda: nn.unbox(trunk.init(jax.random.key(0), np.zeros((1, 32, 32, 3), "f"), False))
    )


@pytest.mark.parametrize(("name", "stages"), [("fine", 3), ("coarse", 4)])
def test_trunk_matches_pytorch(read_published_weights, name, stages):
    imagenet = read_published_weights("timm/resnet18.a1_in1k")
    trunk = ResNet((64, 128, 256, 512)[:stages])
    variables = pretrained.convert_resnet_weights(get_variable_shapes(trunk), imagenet, "imagenet")

    output = jax.jit(lambda v: trunk.apply(v, normalize_pixels(IMAGE[None]), False))(variables)[0]

    expected = REFERENCE[name]
    np.testing.assert_allclose(output.mean(axis=2).ravel(), expected["by_place"], atol=2e-4)
    np.testing.assert_allclose(output.mean(axis=(0, 1))[:32], expected["by_channel"], atol=5e-4)


def test_mismatched_weights_error_names_the_source(tmp_path):
    safetensors.numpy.save_file({"other": np.zeros(1)}, tmp_path / "model.safetensors")
    weights = pretrained.read_weights(str(tmp_path))
    with pytest.raises(InputError, match="mine: not this ResNet's weights"):
        pretrained.convert_resnet_weights(get_variable_shapes(ResNet((4,), (1,))), weights, "mine")


def test_a_pickle_is_never_loaded(tmp_path):
    (tmp_path / "model.pth").write_bytes(b"\x80\x04K\x01.")
    with pytest.raises(InputError, match=r"model\.pth: not a safetensors file"):
        pretrained.read_weights(str(tmp_path / "model.pth"))


@pytest.mark.parametrize("size", [17, 32, 64, 100])
def test_the_coarse_image_is_an_antialiased_resize(size):
    expected = jax.image.resize(np.float32(IMAGE), (size, 96, 3), "linear")
    np.testing.assert_allclose(
        backbone._resize_axis(np.uint8(IMAGE), size, axis=0), expected, atol=1e-2
    )
