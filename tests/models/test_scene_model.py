import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import traverse_util

from relnet_jax import configuration
from relnet_jax.layers.blocks import apply_output_dense
from relnet_jax.layers.initializers import initialize_variables
from relnet_jax.models import roi_features, scene_model
from relnet_jax.models.predictor import estimate_objects
from relnet_jax.structures import ImageFeatures
from relnet_jax.tasks import TrainingPhase
from relnet_jax.training import objectives
from tests import factories

CONFIG = configuration.load_config(factories.MICRO_CONFIG)
MODEL = factories.make_model(CONFIG)


@pytest.fixture(scope="module")
def variables():
    return factories.normalize_kernels(
        scene_model.initialize_variables(MODEL, 0, CONFIG.data.image_size)
    )


def add_random_features(example):
    rng = np.random.default_rng(0)
    photo_count = len(example.inputs.mask)
    features = ImageFeatures(
        rng.random((photo_count, 2, 3, 4), "f"), rng.random((photo_count, 4), "f")
    )
    return example._replace(inputs=example.inputs._replace(images=None, features=features))


def test_paper_network_has_the_published_size():
    config = configuration.load_config("paper")
    shapes = scene_model.get_variable_shapes(factories.make_model(config), (480, 640))
    prefixes = "params/backbone/", "params/objects/", "params/relations/"
    parameter_count = sum(np.prod(shapes[path]) for path in shapes if path.startswith(prefixes))
    assert parameter_count == pytest.approx(27.9e6, abs=0.05e6)


def test_traced_shapes_equal_the_initialized_shapes(variables):
    flat_variables = traverse_util.flatten_dict(variables, sep="/")
    expected = {path: value.shape for path, value in flat_variables.items()}
    assert scene_model.get_variable_shapes(MODEL, CONFIG.data.image_size) == expected


def test_initial_weights_depend_on_the_seed_and_each_layer_initializer():
    class Layers(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.LayerNorm(name="norm")(
                apply_output_dense(apply_output_dense(x, 100, "a"), 100, "b")
            )
            return nn.Dense(100, bias_init=nn.initializers.constant(-3), name="plain")(x)

    first, repeated, other = (
        initialize_variables(lambda key: Layers().init(key, np.ones((1, 100))), seed)["params"]
        for seed in (0, 0, 1)
    )
    assert first["a"]["kernel"].std() == pytest.approx(0.02, rel=0.03)
    assert first["plain"]["kernel"].std() == pytest.approx(0.1, rel=0.03)
    assert (first["norm"]["scale"] == 1).all() and (first["plain"]["bias"] == -3).all()
    jax.tree.map(np.testing.assert_array_equal, first, repeated)
    assert all((first[name]["kernel"] != other[name]["kernel"]).any() for name in ("a", "plain"))
    assert (first["a"]["kernel"] != first["b"]["kernel"]).any()


def test_padding_changes_no_loss_gradient_or_running_moment(variables):
    @jax.jit
    def compute_gradients(example):
        def compute_loss(params):
            terms, updates = MODEL.apply(
                variables | {"params": params},
                example,
                TrainingPhase(CONFIG),
                method=objectives.compute_losses,
                mutable="batch_stats",
            )
            return objectives.sum_losses(terms, True), (terms, updates)

        return jax.grad(compute_loss, has_aux=True)(variables["params"])

    counts = [3, 1, 2, 3, 3, 2]
    unpadded = compute_gradients(add_random_features(factories.make_example(CONFIG, counts, 3)))
    padded = compute_gradients(
        add_random_features(factories.make_example(CONFIG, counts, 6, padding=np.nan))
    )

    assert np.abs(unpadded[0]["relations"]["union_encoder"]["lift"]["kernel"]).max() > 1e-3
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(
            a, b, atol=2e-3 * (1e-2 + np.abs(a).max()), equal_nan=False
        ),
        unpadded,
        padded,
    )


def test_reordering_the_boxes_reorders_objects_and_pairs(variables):
    inputs = add_random_features(factories.make_example(CONFIG, [4], 4)).inputs
    order = np.array([2, 0, 3, 1])
    forward = jax.jit(MODEL.apply)

    first = forward(variables, inputs)
    second = forward(variables, inputs._replace(boxes_xyxy=inputs.boxes_xyxy[:, order]))

    offsets = first.relations.offsets_camera[0]
    assert np.abs(offsets[0, 1] - offsets[1, 0]).max() > 1e-4
    np.testing.assert_allclose(
        second.relations.offsets_camera[0], offsets[order][:, order], atol=1e-5
    )
    np.testing.assert_allclose(
        second.unary.log_sizes[0], first.unary.log_sizes[0, order], atol=1e-5
    )


def test_box_positions_match_the_paper_and_are_invariant_to_zoom():
    paper = np.float32([[517.97, 0, 320], [0, 517.97, 240], [0, 0, 1]])
    zoomed = np.float32([[1035.94, 0, 100], [0, 1035.94, 100], [0, 0, 1]])
    boxes = np.float32([[[240, 120, 480, 360]], [[-60, -140, 420, 340]]])
    positions = roi_features.compute_box_positions(boxes, np.stack([paper, zoomed]))
    np.testing.assert_allclose(positions[:, 0], [[0.5, 0.25, 1, 0.75]] * 2, atol=1e-6)

    coordinates = roi_features.append_coordinates(np.zeros((1, 30, 40, 0), "f"), paper[None])[0]
    np.testing.assert_allclose(coordinates[0, -1], [39 / 40, -29 / 30], atol=1e-6)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"model.relations": "false", "model.context": "interaction"},
        {"model.relations": "false", "model.context": "graph"},
    ],
)
def test_only_confident_boxes_influence_others(overrides):
    model = factories.make_model(configuration.load_config(factories.MICRO_CONFIG, overrides))
    weights = factories.normalize_kernels(
        scene_model.initialize_variables(model, 0, CONFIG.data.image_size)
    )
    inputs = add_random_features(factories.make_example(CONFIG, [3], 4, padding=np.nan)).inputs
    inputs = inputs._replace(confident=np.array([[True, True, False, True]]))
    estimate = jax.jit(lambda inputs: model.apply(weights, inputs, method=estimate_objects))

    def find_shifted_objects(box):
        moved = inputs.boxes_xyxy + 9 * (np.arange(4) == box)[None, :, None]
        before, after = (estimate(batch) for batch in (inputs, inputs._replace(boxes_xyxy=moved)))
        shifts = np.abs(after.poses.centers_camera - before.poses.centers_camera)[0, :3].max(axis=1)
        assert np.isfinite(shifts).all()
        return (shifts > 1e-5).tolist()

    assert find_shifted_objects(0) == [True, True, True]
    assert find_shifted_objects(2) == [False, False, True]
