import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from relnet_jax.metrics.surfaces import LONGEST_EDGE, score_surface
from tests.geometry.oracles import (
    F1_THRESHOLDS,
    compute_expected_scores,
    sample_points,
)


def test_scores_match_brute_force_after_scaling():
    (a, a_normals), (b, b_normals) = sample_points(0, 2, 300), sample_points(1, 2, 200)
    scale = 10 / np.ptp(b, axis=0).max()

    actual = score_surface(
        a, b, a_normals, b_normals, thresholds=F1_THRESHOLDS, longest_edge=LONGEST_EDGE
    )

    expected = compute_expected_scores(a * scale, a_normals, b * scale, b_normals)
    assert_allclose(
        np.hstack([*actual[:2], actual.normal_consistency, *actual[2:5]]), expected, rtol=1e-5
    )


def test_empty_prediction_gets_the_worst_scores():
    scores = score_surface(
        sample_points(0, 0), sample_points(1, 5), sample_points(2, 0), sample_points(3, 5)
    )
    assert scores.f1.tolist() == [0, 0, 0]
    assert scores.chamfer == np.inf and scores.normal_consistency == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((sample_points(0, 3), sample_points(0, 0)), "at least one point"),
        ((sample_points(0, 3) * np.nan, sample_points(0, 3)), "finite"),
        ((sample_points(0, 2, 3), sample_points(0, 3)), "shape"),
        ((sample_points(0, 3), sample_points(0, 3), sample_points(0, 3)), "both"),
        ((sample_points(0, 3), sample_points(0, 1)), "zero extent"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        score_surface(*arguments, longest_edge=LONGEST_EDGE)


def test_importing_loads_neither_flax_nor_scipy():
    code = (
        "import sys, relnet_jax.losses.shapes, relnet_jax.metrics.surfaces;"
        "assert not {'flax', 'scipy.spatial'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
