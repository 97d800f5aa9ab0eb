import numpy as np
import pytest

from relnet_jax.combiner import combine, combine_robust, posterior_std
from tests.combiner import oracle


@pytest.mark.parametrize("lam", [1e-3, 1.0, 1e3])
def test_std_with_equal_weights_by_hand(lam):
    # The mean has the variance 1 / (N lam^2); the N - 1 other modes have 1 / (lam^2 + 2N).
    expected = np.sqrt(1 / (4 * lam**2) + 0.75 / (lam**2 + 8))
    std = posterior_std(np.zeros((5, 2)), np.zeros((5, 5, 2)), np.arange(5) < 4, lam)
    np.testing.assert_allclose(std, [[expected] * 2] * 4 + [[0, 0]], rtol=1e-4)


@pytest.mark.parametrize("confident", [None, np.array([1, 0, 1, 1, 0, 1], bool)])
def test_std_matches_the_sample_std_of_combine_under_simulated_noise(confident):
    rng = np.random.default_rng(0)
    p, w = oracle.sample_precisions(0, 6), oracle.sample_precisions(0, 6, 6)
    linked = (np.arange(6)[:, None] < 3) == (np.arange(6) < 3)
    # Each coordinate is an independent sample.
    unary = rng.normal(size=(6, 20_000)) / (0.5 * np.sqrt(p))[:, None]
    relative = rng.normal(size=(6, 6, 20_000)) / np.sqrt(w)[..., None]
    arguments = unary, relative, None, 0.5, p, w * linked, "cholesky", confident

    sample_std = np.std(combine(*arguments), axis=1)

    np.testing.assert_allclose(posterior_std(*arguments)[:, 0], sample_std, rtol=0.02)


def test_std_is_infinite_where_nothing_anchors_an_object():
    w = np.float32([[0, 1, 0], [0, 0, 0], [0, 0, 0]])
    std = posterior_std(np.zeros((3, 1)), np.zeros((3, 3, 1)), None, 1.0, np.float32([4, 0, 0]), w)
    np.testing.assert_allclose(std[:, 0], [0.5, np.sqrt(1.25), np.inf], rtol=1e-5)


@pytest.mark.parametrize("objects", [2, 3, 8])
@pytest.mark.parametrize("outlier_offset", [10.0, 1e3, 1e6])
def test_one_outlier_relation_is_rejected(objects, outlier_offset):
    for seed in range(10):
        ground_truth, unary, relative = oracle.make_scene(seed, objects, noise=0.05)
        relative[0, 1] += outlier_offset
        assert np.abs(combine(unary, relative) - ground_truth).max() > 0.4
        assert np.abs(combine_robust(unary, relative) - ground_truth).max() < 0.15


def test_relations_still_correct_a_poor_unary_estimate():
    ground_truth, unary, relative = oracle.make_scene(0, 6, noise=0.02)
    unary[2] += 3
    p = np.float32([1, 1, 1e-3, 1, 1, 1])
    assert np.abs(combine_robust(unary, relative, unary_precision=p) - ground_truth).max() < 0.05


def test_robust_unconfident_objects_do_not_influence_confident_ones():
    _, unary, relative = oracle.make_scene(0, 6)
    x = combine_robust(unary, relative, confident=np.arange(6) < 3)
    np.testing.assert_allclose(x[:3], combine_robust(unary[:3], relative[:3, :3]), atol=1e-5)
