import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from relnet_jax.geometry.points import distances, neighbour_search
from tests.geometry.oracles import F1_THRESHOLDS, compute_expected_scores, sample_points

A_SIZE, B_SIZE = 21, 37


@jax.jit
@jax.vmap
def compute_batch_scores(arrays, masks):
    def compute_loss(arrays):
        a, _, b, _ = arrays
        smooth = [
            distances.chamfer_distance(a, b, *masks),
            distances.unsquared_chamfer_distance(a, b, *masks),
            distances.normal_consistency(*arrays, *masks),
        ]
        return sum(smooth), jnp.hstack([*smooth, *distances.f_scores(a, b, F1_THRESHOLDS, *masks)])

    return jax.grad(compute_loss, has_aux=True)(arrays)[::-1]


def compute_padded_scores(a, a_normals, b, b_normals, fill=np.nan):
    """Returns the scores and their gradients, with one compilation shared by all tests."""
    masks = [
        np.random.default_rng(size).permutation(size) < len(array)
        for array, size in [(a, A_SIZE), (b, B_SIZE)]
    ]
    array_masks, padded = [masks[0], masks[0], masks[1], masks[1]], []
    for values, mask in zip([a, a_normals, b, b_normals], array_masks, strict=True):
        padded.append(np.full((len(mask), 3), fill, np.float32))
        padded[-1][mask] = values
    batch = jax.tree.map(lambda x: np.stack([np.ones_like(x), x]), (padded, masks))
    values, gradients = jax.tree.map(lambda x: np.asarray(x)[1], compute_batch_scores(*batch))
    for gradient, mask in zip(gradients, array_masks, strict=True):
        assert np.isfinite(gradient).all() and not gradient[~mask].any()
    return values, [gradient[mask] for gradient, mask in zip(gradients, array_masks, strict=True)]


def test_scores_of_three_points_have_known_values():
    a, b = np.array([[0, 0, 0], [2, 0, 0.0]]), np.array([[0, 0.5, 0]])
    a_normals, b_normals = np.array([[0, 0, -1], [1, 0, 0.0]]), np.array([[0, 0, 1.0]])
    expected = [2.5, (0.5 + 4.25**0.5) / 2 + 0.5, 0.75, 0, 0.5, 0, 1, 0, 2 / 3]

    assert_allclose(compute_padded_scores(a, a_normals, b, b_normals)[0], expected, rtol=1e-6)
    assert distances.chamfer_distance(a, b) == 2.5


@pytest.mark.parametrize("offset", [0, 10_000])
@pytest.mark.parametrize("fill", [np.nan, np.inf, 0])
@pytest.mark.parametrize("sizes", [(A_SIZE, B_SIZE), (15, 18), (1, 1)])
def test_scores_match_brute_force_for_any_padding_and_origin(sizes, fill, offset):
    (a, a_normals), (b, b_normals) = sample_points(0, 2, sizes[0]), sample_points(1, 2, sizes[1])
    arrays = a + offset, a_normals, b + offset, b_normals

    assert_allclose(
        compute_padded_scores(*arrays, fill)[0], compute_expected_scores(*arrays), rtol=1e-5
    )


def test_gradients_match_finite_differences():
    arrays = [*sample_points(0, 2, 15), *sample_points(1, 2, 18)]
    for array_index, gradient in enumerate(compute_padded_scores(*arrays)[1]):
        step = 1e-6 * sample_points(2, len(gradient)).astype(float)
        forward, backward = (
            compute_expected_scores(
                *[x + sign * step if index == array_index else x for index, x in enumerate(arrays)]
            )[:3].sum()
            for sign in (1, -1)
        )
        assert_allclose(np.vdot(gradient, step), (forward - backward) / 2, rtol=1e-3)


def test_identical_sets_score_perfectly_with_finite_gradients():
    a, normals = sample_points(0, 2, 9)
    assert_allclose(compute_padded_scores(a, normals, a, normals)[0], [0, 0, *[1] * 7], rtol=1e-6)


@pytest.mark.parametrize("sizes", [(0, 5), (5, 0), (0, 0)])
def test_an_empty_set_gives_zeros(sizes):
    values, gradients = compute_padded_scores(
        *sample_points(0, 2, sizes[0]), *sample_points(1, 2, sizes[1])
    )
    assert not values.any() and not any(array.any() for array in gradients)


def test_arrays_of_no_points_give_zero():
    assert distances.chamfer_distance(sample_points(0, 0), sample_points(1, 4)) == 0


def test_nan_in_a_valid_point_propagates():
    a, b = np.array([[0, 0, 0], [np.nan, 0, 0]]), np.array([[0, 0.5, 0]])
    assert not np.isfinite(distances.chamfer_distance(a, b))


@pytest.mark.parametrize("k", [1, 4])
@pytest.mark.parametrize("use_tree", [False, True])
def test_neighbours_match_a_full_sort(k, use_tree, monkeypatch):
    if use_tree:
        monkeypatch.setattr(neighbour_search, "_MIN_TREE_POINTS", 0)
        monkeypatch.setattr(neighbour_search, "_MIN_TREE_POINTS_KNN", 0)
    # The sizes differ between the two searches, so that they share no compiled program.
    queries, targets = sample_points(0, 3, 9 + use_tree) + 1000, sample_points(1, 3, 40) + 1000
    query_mask = np.arange(9 + use_tree) != 2
    target_masks = np.arange(40)[::-1] < np.array([[35], [2], [0]])
    queries[:, ~query_mask], targets[~target_masks] = np.nan, np.nan

    search = jax.vmap(lambda q, t, mask: distances.k_nearest_neighbours(q, t, k, query_mask, mask))
    actual = jax.jit(search)(queries, targets, target_masks)

    for q, t, squares, indices in zip(queries, targets, *actual, strict=True):
        all_squares = np.nan_to_num(cdist(q, t, "sqeuclidean"), nan=np.inf, posinf=np.inf)
        expected = np.sort(all_squares)[:, :k]
        assert_allclose(squares, expected, rtol=1e-6)
        assert_array_equal(indices, np.where(expected < np.inf, all_squares.argsort()[:, :k], -1))


def test_k_above_the_target_count_pads_the_result():
    actual = distances.k_nearest_neighbours(np.zeros((1, 2)), np.array([[3, 4], [0, 1]]), 3)
    assert_array_equal(actual.indices, [[1, 0, -1]])
    assert_array_equal(actual.squared_distances, [[1, 25, np.inf]])


def test_batch_without_vmap_raises():
    with pytest.raises(ValueError, match="vmap"):
        distances.chamfer_distance(sample_points(0, 2, 5), sample_points(1, 2, 5))


def test_memory_stays_far_below_all_pairs_under_vmap_and_grad():
    batch = jax.ShapeDtypeStruct((4, 4000, 3), np.float32)
    program = jax.jit(jax.vmap(jax.grad(distances.chamfer_distance))).lower(batch, batch).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4 * 4 * 4000**2 / 100


@pytest.mark.parametrize("k", [1, 3])
def test_tree_search_skips_duplicates_and_matches_a_full_sort(k, monkeypatch):
    # Counting the points that reach the tree bounds the run time without a timer.
    tree_sizes, query_counts = [], []

    class CountingTree(KDTree):
        def query(self, queries, k):
            tree_sizes.append(self.n)
            query_counts.append(len(queries))
            return super().query(queries, k)

    monkeypatch.setattr(neighbour_search, "build_tree", CountingTree)
    rng = np.random.default_rng(0)
    queries, targets = (rng.permutation(sample_points(seed, 5).repeat(100, 0)) for seed in (0, 1))

    lengths, indices = neighbour_search.query_neighbours(queries, targets, k)

    all_lengths = cdist(queries, targets)
    assert_allclose(lengths, np.sort(all_lengths)[:, :k], rtol=1e-6)
    assert_allclose(np.take_along_axis(all_lengths, indices, axis=1), lengths, rtol=1e-6)
    assert all(len(set(row)) == k for row in indices)
    assert (tree_sizes, query_counts) == ([5 * k], [5])
