import jax
import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.spatial import ConvexHull, HalfspaceIntersection
from scipy.spatial.transform import Rotation

from relnet_jax.geometry.transforms.cuboids import cuboid_corners, cuboid_iou, paired_cuboid_iou

PAIR_COUNT = 64


def make_cuboid(center=(0, 0, 0), size=(1, 1, 1), yaw_degrees=0.0):
    rotation = Rotation.from_euler("y", yaw_degrees, degrees=True).as_matrix()
    return np.array(center, float), np.array(size, float), rotation


def sample_rotations(rng):
    return Rotation.from_quat(rng.normal(size=(PAIR_COUNT, 4))).as_matrix()


def sample_cuboids(rng):
    return (
        rng.normal(0, 0.4, (PAIR_COUNT, 3)),
        rng.uniform(0.3, 2, (PAIR_COUNT, 3)),
        sample_rotations(rng),
    )


def rotate_cuboids(global_rotations, cuboids):
    centers, sizes, rotations = cuboids
    centers = (global_rotations @ centers[..., None])[..., 0]
    return centers, np.broadcast_to(sizes, centers.shape), global_rotations @ rotations


def compute_halfspace_iou(center_a, size_a, rotation_a, center_b, size_b, rotation_b):
    normals = np.concatenate([rotation_a.T, -rotation_a.T, rotation_b.T, -rotation_b.T])
    plane_offsets = np.sum(normals * np.repeat([center_a, center_b], 6, axis=0), axis=1)
    plane_offsets += np.concatenate([size_a, size_a, size_b, size_b]) / 2
    chebyshev_center = linprog(
        [0, 0, 0, -1], np.c_[normals, np.ones(12)], plane_offsets, bounds=(None, None)
    ).x
    if chebyshev_center[3] < 1e-7:
        return 0.0
    corners = HalfspaceIntersection(
        np.c_[normals, -plane_offsets], chebyshev_center[:3]
    ).intersections
    intersection = ConvexHull(corners, qhull_options="QJ").volume
    return intersection / (size_a.prod() + size_b.prod() - intersection)


def assert_matches_oracle(a, b):
    expected = np.array([compute_halfspace_iou(*pair) for pair in zip(*a, *b, strict=True)])
    assert np.mean(expected > 0.01) > 0.5
    np.testing.assert_allclose(paired_cuboid_iou(*a, *b), expected, atol=1e-5)


def test_corners_follow_the_rotation_over_any_batch_axes():
    # A yaw of 90 degrees maps the object's +z to +x, and its +x to -z.
    rotated = make_cuboid((10, 20, 30), (2, 4, 6), 90)
    corners = cuboid_corners(*(np.broadcast_to(x, (2, 5, *x.shape)) for x in rotated))
    assert corners.shape == (2, 5, 8, 3)
    np.testing.assert_allclose(corners[1, 3, [0, 1, 7]], [[7, 18, 31], [13, 18, 31], [13, 22, 29]])


KNOWN_IOUS = {
    "identical": (make_cuboid(size=(1, 2, 3)), make_cuboid(size=(1, 2, 3)), 1),
    "relabelled": (make_cuboid(size=(1, 2, 3)), make_cuboid(size=(3, 2, 1), yaw_degrees=90), 1),
    "half shifted": (make_cuboid(), make_cuboid((0.5, 0, 0)), 1 / 3),
    "corner overlap": (make_cuboid(), make_cuboid((0.5, 0.5, 0.5)), 1 / 15),
    "octagon": (make_cuboid(), make_cuboid(yaw_degrees=45), 2**-0.5),
    "nested": (make_cuboid(size=(2, 2, 2)), make_cuboid(yaw_degrees=30), 1 / 8),
    "nested in a corner": (make_cuboid(size=(2, 2, 2)), make_cuboid((0.5, 0.5, 0.5)), 1 / 8),
    "touching in x": (make_cuboid(), make_cuboid((1, 0, 0)), 0),
    "stacked": (make_cuboid(), make_cuboid((0, 1, 0), yaw_degrees=20), 0),
    "sharing an edge": (make_cuboid(), make_cuboid((1, 0, 1)), 0),
    "far apart": (make_cuboid(), make_cuboid((1e6, 0, 0)), 0),
    "flat": (make_cuboid(), make_cuboid(size=(1, 0, 1)), 0),
    "points": (make_cuboid(size=(0, 0, 0)), make_cuboid(size=(0, 0, 0)), 0),
    "millimetre cubes": (
        make_cuboid(size=[1e-3] * 3),
        make_cuboid((5e-4, 0, 0), [1e-3] * 3),
        1 / 3,
    ),
}


@pytest.mark.parametrize(("a", "b", "expected"), KNOWN_IOUS.values(), ids=KNOWN_IOUS)
def test_known_ious_are_symmetric_and_rotation_invariant(a, b, expected):
    global_rotations = sample_rotations(np.random.default_rng(0))
    global_rotations[0] = np.eye(3)
    a, b = rotate_cuboids(global_rotations, a), rotate_cuboids(global_rotations, b)
    for iou in paired_cuboid_iou(*a, *b), paired_cuboid_iou(*b, *a):
        np.testing.assert_allclose(iou, expected, atol=3e-6)
        assert 0 <= iou.min() <= iou.max() <= 1


@pytest.mark.parametrize("size", [(1e-3, 1, 2), (1, 1e-3, 2), (1e-3, 1e-3, 1)])
def test_iou_of_thin_cuboids_shifted_by_half_their_thickness(size):
    global_rotations = sample_rotations(np.random.default_rng(1))
    shift = np.eye(3)[np.argmin(size)] * 5e-4
    a, b = (
        rotate_cuboids(global_rotations, make_cuboid(size=size)),
        rotate_cuboids(global_rotations, make_cuboid(shift, size)),
    )
    np.testing.assert_allclose(paired_cuboid_iou(*a, *b), 1 / 3, atol=2e-4)


def test_iou_is_precise_far_from_the_origin():
    _, sizes, rotations = sample_cuboids(np.random.default_rng(2))
    centers = np.full((PAIR_COUNT, 3), 1e6)
    iou = paired_cuboid_iou(centers, sizes, rotations, centers, sizes / 2, rotations)
    np.testing.assert_allclose(iou, 1 / 8, atol=1e-6)


def test_any_orientation_matches_the_oracle():
    rng = np.random.default_rng(3)
    assert_matches_oracle(sample_cuboids(rng), sample_cuboids(rng))


@pytest.mark.parametrize("tilt", [0, 1e-7, 1e-5, 1e-3])
def test_cuboids_with_coplanar_bases_match_the_oracle(tilt):
    rng = np.random.default_rng(4)
    global_rotations = sample_rotations(rng)

    def sample_upright_cuboids():
        centers, sizes, _ = sample_cuboids(rng)
        centers[:, 1] = sizes[:, 1] / 2
        euler_angles = rng.normal(0, tilt, (PAIR_COUNT, 3))
        euler_angles[:, 1] = rng.integers(8, size=PAIR_COUNT) * np.pi / 4
        return rotate_cuboids(
            global_rotations, (centers, sizes, Rotation.from_euler("xyz", euler_angles).as_matrix())
        )

    assert_matches_oracle(sample_upright_cuboids(), sample_upright_cuboids())


def test_matrix_has_a_row_per_first_cuboid_under_vmap():
    def make_cube_row(*xs):
        cubes = [make_cuboid((x, 0, 0)) for x in xs]
        return [np.stack(field)[None] for field in zip(*cubes, strict=True)]

    iou = jax.vmap(cuboid_iou)(*make_cube_row(0, 1), *make_cube_row(0, 0.5, 9))
    np.testing.assert_allclose(iou, [[[1, 1 / 3, 0], [0, 1 / 3, 0]]], atol=1e-6)


def test_matrix_skips_no_pair_that_overlaps():
    rng = np.random.default_rng(7)
    a, (centers, *rest) = sample_cuboids(rng), sample_cuboids(rng)
    a, b = [field[:5] for field in a], (3 * centers, *rest)
    rows = [[np.repeat(field[[row]], PAIR_COUNT, axis=0) for field in a] for row in range(5)]
    expected = np.array([paired_cuboid_iou(*row, *b) for row in rows])
    assert 0.2 < np.mean(expected > 0) < 0.8
    np.testing.assert_allclose(cuboid_iou(*a, *b), expected, atol=1e-6)


def test_no_cuboids_give_an_empty_matrix():
    cuboids_b = sample_cuboids(np.random.default_rng(5))
    assert cuboid_iou(*(field[:0] for field in cuboids_b), *cuboids_b).shape == (0, PAIR_COUNT)


@pytest.mark.parametrize("distance", [0, 1e3, 1e6])
@pytest.mark.parametrize("thickness", [1, 1e-3])
def test_self_iou_is_one_for_distant_and_thin_cuboids(distance, thickness):
    centers, sizes, rotations = sample_cuboids(np.random.default_rng(6))
    cuboids = centers + distance, sizes * [1, thickness, 1], rotations
    iou = np.asarray(paired_cuboid_iou(*cuboids, *cuboids))
    assert 1 - 1e-6 / thickness <= iou.min() <= iou.max() <= 1


def test_gradients_match_finite_differences_with_nan_and_zero_padding():
    a, b = (
        make_cuboid(size=(1, 1.3, 0.8), yaw_degrees=10),
        make_cuboid((0.3, 0.4, 0.2), yaw_degrees=40),
    )
    padded = [np.stack([field * np.nan, field * 0, field]) for field in b]

    def sum_ious(center, size, padded_cuboids):
        iou = cuboid_iou(center[None], size[None], a[2][None], *padded_cuboids)
        return iou.sum(), iou

    # The second scene is all padding.
    scenes = [np.stack([field, field * np.nan]) for field in padded]
    compute_gradients = jax.jit(jax.vmap(jax.grad(sum_ious, (0, 1), has_aux=True), (None, None, 0)))
    gradients, iou = jax.device_get(compute_gradients(*a[:2], scenes))
    gradients, iou = np.sum(gradients, axis=1), iou.sum(axis=0)
    np.testing.assert_allclose(iou, [[0, 0, compute_halfspace_iou(*a, *b)]], atol=1e-6)
    perturbed_ious = [
        [compute_halfspace_iou(a[0] + step[:3], a[1] + step[3:], a[2], *b) for step in steps]
        for steps in (np.eye(6) * 1e-3, np.eye(6) * -1e-3)
    ]
    np.testing.assert_allclose(np.ravel(gradients), np.subtract(*perturbed_ious) / 2e-3, atol=1e-4)
