import jax
import numpy as np
import pytest

from relnet_jax import configuration
from relnet_jax.geometry.transforms.boxes import (
    apply_deltas,
    compute_box_iou,
    compute_generalized_iou,
)
from relnet_jax.models.scene_model import initialize_variables
from relnet_jax.structures import ImageFeatures, Regions
from relnet_jax.tasks.detector import detect_objects
from relnet_jax.tasks.stages import SCENE
from relnet_jax.training import schedule
from relnet_jax.training.step import create_train_state, make_step
from tests import factories


def test_box_operations_match_known_values():
    unit, disjoint = np.float32([0, 0, 2, 2]), np.float32([4, 0, 6, 2])
    assert compute_box_iou(unit, np.float32([1, 1, 3, 3])) == pytest.approx(1 / 7)
    assert compute_generalized_iou(unit, disjoint) == pytest.approx(-1 / 3)
    moved = apply_deltas(unit, np.float32([0.5, 0, np.log(2), 0]))
    np.testing.assert_allclose(moved, [0, 0, 4, 2], atol=1e-6)


def test_detector_learns_to_localize_and_classify_marked_cells():
    overrides = {"poses": "false", "backbone.frozen": "true"}
    overrides |= {"detector.channels": "16", "detector.width": "16", "detector.proposals": "6"}
    config = configuration.load_config(
        factories.MICRO_CONFIG, {f"model.{k}": v for k, v in overrides.items()}
    )
    model, example = factories.make_model(config), factories.make_example(config, [1] * 8, 1)

    def make_marked_example(seed):
        """Each photo has one nonzero cell, in its class's channel, and a box around it."""
        rows, columns, classes = np.random.default_rng(seed).integers([4, 5, 2], size=(8, 3)).T
        fine = np.zeros((8, 4, 5, 4), np.float32)
        fine[np.arange(8), rows, columns, classes] = 1
        boxes = np.float32(np.c_[columns, rows, columns, rows] * 16 + [-8, -4, 24, 20])
        boxes = np.stack([boxes.clip(0, [80, 64] * 2), np.full_like(boxes, np.nan)], axis=1)
        scored = np.tile([True, False], (8, 1))
        regions = Regions(boxes, np.c_[classes, classes], scored, np.zeros_like(scored))
        features = ImageFeatures(fine, np.zeros((8, 4), np.float32))
        inputs = example.inputs._replace(images=None, features=features)
        return example._replace(inputs=inputs, labels=example.labels._replace(regions=regions))

    state = create_train_state(initialize_variables(model, 0, (32, 48)), ["detector"])
    step = jax.jit(make_step(model, config, SCENE))
    for step_index in range(300):
        state, _ = step(
            state,
            make_marked_example(step_index),
            schedule.Controls(0.003 * (1 - step_index / 300), False, 0),
        )

    inputs, labels = make_marked_example(1000)
    output = jax.jit(lambda: model.apply(state.variables, inputs, method=detect_objects))()
    best = np.arange(8), output.scores.argmax(axis=1)
    assert compute_box_iou(output.boxes[best], labels.regions.boxes_xyxy[:, 0]).min() > 0.7
    assert (output.class_logits[best].argmax(axis=1) == labels.regions.classes[:, 0]).all()
