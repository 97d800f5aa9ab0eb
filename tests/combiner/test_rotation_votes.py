import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from relnet_jax.combiner import combine_rotations, rotations
from tests.combiner import oracle


def make_arguments(objects, seed=0):
    rng = np.random.default_rng(seed)
    directions = rng.normal(size=(5, 3))
    return [
        rng.normal(size=(objects, 7)),
        rng.normal(size=(objects, objects, 5)),
        rng.normal(size=(objects, objects, 3)),
        Rotation.random(7, rng=rng).as_matrix(),
        directions / np.linalg.norm(directions, axis=1, keepdims=True),
    ]


def test_a_table_ahead_rotates_the_chair_towards_it():
    facing = Rotation.from_euler("y", [[90], [-90]], degrees=True).as_matrix()  # +x, then -x.
    ahead_or_behind = np.array([[0, 0, 1.0], [0, 0, -1]])
    relative = np.array([[[0, 0, 0], [2.0, 0, 0]], [[-2, 0, 0], [0, 0, 0]]])
    directions = np.log([[[0.5, 0.5], [0.9, 0.1]], [[0.5, 0.5], [0.5, 0.5]]])

    votes = combine_rotations(
        np.log([[0.25, 0.75]] * 2), directions, relative, facing, ahead_or_behind
    )

    np.testing.assert_allclose(np.exp(votes), [[0.75, 0.25], [0.25, 0.75]], atol=1e-6)


@pytest.mark.parametrize("objects", [1, 3, 9])
@pytest.mark.parametrize("voter_count", [2, 9])
def test_votes_match_the_appendix_with_padding_and_unconfident_objects(objects, voter_count):
    logits, directions, relative, *bins = make_arguments(10)
    real = slice(objects)
    expected = oracle.compute_rotation_votes(
        softmax(logits[real], -1),
        softmax(directions, -1),
        relative,
        *bins,
        range(min(objects, voter_count)),
    )
    logits[objects:] = np.nan
    for values in directions, relative:
        values[objects:] = values[:, objects:] = values[np.diag_indices(10)] = np.nan
    mask, confident = np.arange(10) < objects, np.arange(10) < voter_count

    votes = combine_rotations(
        logits[None], directions[None], relative[None], *bins, mask[None], confident[None]
    )

    np.testing.assert_allclose(np.exp(votes[0, real]), expected, atol=1e-5)
    np.testing.assert_allclose(np.exp(votes[0, objects:]), 1 / 7, atol=1e-6)


def test_chunking_does_not_change_the_votes(monkeypatch):
    arguments = make_arguments(8)
    expected = combine_rotations(*arguments)
    monkeypatch.setattr(rotations, "_MAX_COSINES_PER_CHUNK", 150)
    # A batch of one is traced anew.
    actual = combine_rotations(*(array[None] for array in arguments[:3]), *arguments[3:])
    np.testing.assert_allclose(actual[0], expected, atol=1e-5)


def test_gradients_match_finite_differences():
    with jax.enable_x64():
        oracle.check_derivatives(combine_rotations, make_arguments(4), second_order=True)


def test_coincident_objects_have_finite_gradients():
    logits, directions, relative, *bins = make_arguments(3)
    gradient = jax.grad(lambda r: combine_rotations(logits, directions, r, *bins)[0, 0])(
        0 * relative
    )
    assert np.isfinite(gradient).all()


def test_no_objects_give_no_votes():
    assert combine_rotations(*make_arguments(0)).shape == (0, 7)


def test_bins_that_do_not_match_the_logits_are_named():
    logits, directions, relative, rotation_bins, direction_bins = make_arguments(3)
    with pytest.raises(
        ValueError, match=r"`rotation_bins` has shape \(6, 3, 3\); expected \(7, 3, 3\)"
    ):
        combine_rotations(logits, directions, relative, rotation_bins[1:], direction_bins)
