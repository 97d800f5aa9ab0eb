import jax
import numpy as np
import pytest

from relnet_jax import configuration
from relnet_jax.geometry.points.depth import compute_pixel_rays
from relnet_jax.geometry.transforms import gravity_frame
from relnet_jax.inputs.image_buckets import ImageBuckets
from relnet_jax.losses.depth import compute_log_depth_loss
from relnet_jax.models.predictor import estimate_objects
from relnet_jax.models.scene_model import initialize_variables
from relnet_jax.structures import ImageFeatures, PoseEstimates, Prediction, Ratios, Uncertainty
from relnet_jax.tasks import TrainingPhase
from relnet_jax.training import objectives
from tests import factories

CONFIG = configuration.load_config("photo", factories.SMALL_PHOTO)
MODEL = factories.make_model(CONFIG)


def make_example(counts, capacity, padding=0.0):
    example = factories.make_example(CONFIG, counts, capacity, padding)
    rng = np.random.default_rng(0)
    features = ImageFeatures(
        rng.random((len(counts), 2, 3, 8), "f"), rng.random((len(counts), 8), "f")
    )
    depths = rng.uniform(-1, 4, (len(counts), 4, 6)).clip(0).astype("f")
    return example._replace(
        inputs=example.inputs._replace(images=None, features=features),
        labels=example.labels._replace(depths=depths, depth_is_metric=np.array(counts) > 1),
    )


@pytest.fixture(scope="module")
def variables():
    return factories.normalize_kernels(initialize_variables(MODEL, 0, CONFIG.data.image_size))


def test_the_level_frame_of_a_camera_that_looks_down():
    half = np.sqrt(0.5)
    expected = [[1, 0, 0], [0, -half, half], [0, -half, -half]]
    np.testing.assert_allclose(
        gravity_frame.camera_from_level(np.float32([0, -2, -2])), expected, atol=1e-6
    )


@pytest.mark.parametrize("degrees", [0, 13, 184, 357])
def test_yaw_is_interpolated_between_bins_at_the_highest_peak(degrees):
    angles = np.radians(np.arange(0, 360, 10) - degrees)
    yaw = gravity_frame.decode_yaw(np.float32(6 * np.cos(4 * angles) + np.cos(angles)))
    assert np.cos(yaw - np.radians(degrees)) > np.cos(np.radians(0.3))


def test_pixel_rays_invert_the_intrinsics():
    intrinsics, points = np.float32([[80, 3, 50], [0, 70, 30], [0, 0, 1]]), np.float32([[7, 99]])
    ray = compute_pixel_rays(points[None], intrinsics[None])[0, 0]
    np.testing.assert_allclose(intrinsics @ ray, [7, 99, 1], atol=1e-4)


@pytest.mark.parametrize(
    ("photo_size", "expected"),
    [
        ((3000, 4000), (252, 336)),
        ((640, 480), (336, 252)),
        ((9, 16), (252, 336)),
        ((1921, 1080), (336, 252)),
        ((500, 500), (252, 336)),
        ((9, 21), (196, 448)),
        ((1, 99), (140, 602)),
    ],
)
def test_photo_sizes_map_to_buckets(photo_size, expected):
    assert ImageBuckets((252, 336), 14).select_size(photo_size) == expected


def test_relative_depth_loss_is_scale_invariant():
    depths = np.float32([[[1, 2, 0]]])
    doubled = np.log(np.float32([[[2, 4, 9]]]))
    assert compute_log_depth_loss(doubled, depths, np.array([False])) == pytest.approx(0, abs=1e-6)
    assert compute_log_depth_loss(doubled, depths, np.array([True])) == pytest.approx(np.log(2) / 2)
    assert compute_log_depth_loss(doubled * 0, depths, np.array([False])) == pytest.approx(
        np.log(2) / 2
    )


def test_exact_ratio_moves_the_uncertain_object_along_its_ray():
    # The first depth has a 1% standard deviation, and the ratio of the two is exactly 2.
    centers = np.float32([[[0, 0, 2], [3, 0, 3]]])
    unary = PoseEstimates(
        centers, centers * 0, np.zeros((1, 2, 8), "f"), np.eye(3, dtype="f")[None]
    )
    ratios = np.zeros((1, 2, 2, 4), "f")
    ratios[0, 0, 1, 0], ratios[0, 1, 0, 0] = np.log(2), -np.log(2)
    prediction = Prediction(
        unary,
        None,
        relations=Ratios(ratios, ratios * 0 + 1e-3, np.zeros((1, 2, 2, 6), "f")),
        uncertainty=Uncertainty(
            np.tile(np.float32([[[0.01], [1]]]), 4), np.full((1, 2, 2), 0.03), np.full((1, 2), 0.04)
        ),
    )

    combined = MODEL.pose_heads.combine_estimates(prediction, make_example([2], 2).inputs)

    np.testing.assert_allclose(combined.centers_camera[0], [[0, 0, 2], [4, 0, 4]], atol=1e-3)
    depth_std = np.hypot(0.01, 0.04)
    expected = 4 * np.array([np.hypot(depth_std, 0.03), 0.03, depth_std])
    np.testing.assert_allclose(combined.center_stds[0, 1], expected, rtol=1e-2)


def test_padding_changes_no_loss_or_gradient(variables):
    @jax.jit
    def compute_gradients(example):
        def compute_loss(params):
            terms = MODEL.apply(
                {"params": params},
                example,
                TrainingPhase(CONFIG),
                method=objectives.compute_losses,
            )
            return objectives.sum_losses(terms, True), terms

        return jax.grad(compute_loss, has_aux=True)(variables["params"])

    unpadded, padded = (
        compute_gradients(make_example([3, 1, 0], 3)),
        compute_gradients(make_example([3, 1, 0], 5, np.nan)),
    )

    assert np.abs(unpadded[0]["relations"]["std"]["kernel"]).max() > 1e-5
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(
            a, b, atol=2e-3 * (1e-2 + np.abs(a).max()), equal_nan=False
        ),
        unpadded,
        padded,
    )


def test_predictions_are_upright_and_permutation_equivariant(variables):
    estimate = jax.jit(lambda inputs: MODEL.apply(variables, inputs, method=estimate_objects))
    inputs, order = make_example([4], 4).inputs, np.array([2, 0, 3, 1])

    original = estimate(inputs)
    permuted = estimate(inputs._replace(boxes_xyxy=inputs.boxes_xyxy[:, order]))

    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a[:, order], b, atol=1e-3), original, permuted
    )
    rotations = np.asarray(original.poses.camera_from_object[0])
    np.testing.assert_allclose(np.linalg.det(rotations), 1, atol=1e-5)
    assert np.ptp(rotations[..., 1], axis=0).max() < 1e-6
    assert np.abs(original.poses.centers_camera - original.unary.centers_camera).max() > 1e-3

    # Beyond the near-orthographic threshold, a longer focal length scales only the depths.
    near, far = (
        estimate(
            inputs._replace(intrinsics=inputs.intrinsics * np.float32([scale, scale, 1]))
        ).unary
        for scale in (1e2, 1e5)
    )
    np.testing.assert_allclose(far.sizes, near.sizes, rtol=1e-2, equal_nan=False)
    np.testing.assert_allclose(
        far.centers_camera, near.centers_camera * np.float32([[[1, 1, 1e3]]]), rtol=1e-2
    )
