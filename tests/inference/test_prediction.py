"""What `predict` compiles, and which detector it selects for a model's classes."""

import dataclasses
import logging

import jax
import numpy as np
import pytest

from relnet_jax import configuration
from relnet_jax.errors import InputError
from relnet_jax.inference.model import Model
from relnet_jax.layers.export_cache import jit_with_disk_cache
from relnet_jax.models.coco_detector import map_coco_classes
from relnet_jax.models.scene_model import initialize_variables
from tests import factories


def make_untrained_model(name, overrides, classes):
    config = configuration.load_config(name, overrides)
    network = factories.make_model(config)
    network = network.clone(labels=dataclasses.replace(network.labels, classes=classes))
    size = config.data.image_size
    return Model(network, factories.normalize_kernels(initialize_variables(network, 0, size)), size)


def test_common_photo_sizes_and_object_counts_do_not_recompile(caplog):
    model = make_untrained_model("photo", factories.SMALL_PHOTO, ("chair", "table"))
    box = [[10, 10, 50, 40]]
    for size in (60, 80), (80, 60):
        model.predict(np.zeros(size), box)

    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        for count, size in enumerate([(99, 99), (300, 401), (108, 192), (192, 108), (90, 60)]):
            assert len(model.predict(np.zeros(size), box * 5 * count).labels) == 5 * count
        assert "Compiling" not in caplog.text
        model.predict(np.zeros((60, 80)), box * 21)
    assert "Compiling" in caplog.text


def test_cached_trace_is_keyed_by_identity_and_shapes(tmp_path, monkeypatch):
    monkeypatch.setenv("RELNET_CACHE", str(tmp_path))
    traced_factors = []

    def multiply(factor, x):
        compiled = jit_with_disk_cache(
            lambda x: traced_factors.append(factor) or factor * x, str(factor)
        )
        return compiled(x).tolist()

    assert (multiply(2, np.ones(1)), multiply(2, np.full(1, 4.0)), traced_factors) == (
        [2],
        [8],
        [2],
    )
    assert (multiply(3, np.ones(1)), multiply(2, np.ones(2)), traced_factors) == (
        [3],
        [2, 2],
        [2, 3, 2],
    )
    for path in (tmp_path / "entries/traces").iterdir():
        path.write_bytes(path.read_bytes()[:-8] + b"modified")
    assert multiply(2, np.ones(1)) == [2] and len(traced_factors) == 4
    monkeypatch.setenv("RELNET_CACHE", str(path))  # A file, so nothing can be written under it.
    assert multiply(5, np.ones(1)) == [5]


def test_coco_classes_map_to_the_model_class_names():
    assert map_coco_classes(["Couch", "desk", "lamp", "office_chair", "table", "toilet"]) == {
        62: ("office_chair",),
        63: ("Couch",),
        67: ("table", "desk"),
        70: ("toilet",),
    }


def test_classes_missing_from_the_detector_are_reported(read_published_weights, capfd):
    with pytest.raises(InputError, match=r"knows none of this model's classes \(lamp, rug\)"):
        make_untrained_model(factories.MICRO_CONFIG, {}, ("lamp", "rug")).predict(
            np.zeros((64, 96))
        )
    read_published_weights("facebook/detr-resnet-50")
    assert make_untrained_model(factories.MICRO_CONFIG, {}, ("chair", "rug")).detector
    assert "which need boxes: rug" in capfd.readouterr().err


def test_own_detector_is_used_for_classes_that_detr_lacks():
    overrides = {"model.detector.channels": "4", "model.detector.proposals": "4"}
    model = make_untrained_model(factories.MICRO_CONFIG, overrides, ("lamp", "rug"))

    scene = model.predict(np.random.default_rng(0).random((320, 480)), least_score=0.05)

    assert scene.labels and set(scene.labels) <= {"lamp", "rug"}
    assert 48 < scene.boxes.max() <= 480 and (np.diff(scene.scores) <= 0).all()
