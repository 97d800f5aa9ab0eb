import json
from pathlib import Path

import jax
import numpy as np

from relnet_jax.layers import detr, dinov2
from relnet_jax.layers.resnet import normalize_pixels

REFERENCE = json.loads(Path(__file__).with_name("transformers_reference.json").read_text())


def make_image(height, width):
    row, column, channel = np.indices((height, width, 3))
    return np.uint8((row * row + 3 * row * column // 4 + 5 * column + 60 * channel) % 256)[None]


def test_dinov2_matches_pytorch(read_published_weights):
    params = dinov2.convert_dinov2_weights(read_published_weights("facebook/dinov2-small"), 12)
    forward = jax.jit(dinov2.DinoV2(384, (6, 12)).apply)

    patches, class_token = forward({"params": params}, normalize_pixels(make_image(70, 98)))

    assert patches.shape == (1, 5, 7, 768)
    expected = REFERENCE["dinov2"]
    np.testing.assert_allclose(patches[..., ::192].ravel(), expected["patches"], atol=5e-4)
    np.testing.assert_allclose(class_token[0, ::16], expected["class_token"], atol=5e-4)


def test_detr_matches_pytorch(read_published_weights):
    variables = detr.convert_detr_weights(read_published_weights("facebook/detr-resnet-50"))

    outputs = jax.jit(detr.Detr().apply)(variables, make_image(96, 160))

    probabilities, boxes = (np.asarray(output[0, ::10]) for output in outputs)
    log_probabilities = np.log(probabilities[:, [62, 63, 65, 67, 72, 91]])
    np.testing.assert_allclose(
        log_probabilities.ravel(), REFERENCE["detr"]["log_probabilities"], atol=5e-3
    )
    cxcywh = np.c_[(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]
    np.testing.assert_allclose(cxcywh.ravel(), REFERENCE["detr"]["boxes_cxcywh"], atol=5e-4)
