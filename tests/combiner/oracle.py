"""Eq. 1 and Eq. 2 written out row by row, in float64."""

import jax
import numpy as np
from scipy import sparse


def make_scene(seed, objects, dims=3, noise=0.3, origin=0.0):
    """Returns the ground truth, and unary and relative estimates of it in float32."""
    rng = np.random.default_rng(seed)
    ground_truth = rng.uniform(-3, 3, (objects, dims)) + origin
    unary = ground_truth + noise * rng.normal(size=ground_truth.shape)
    relative = (
        ground_truth[None]
        - ground_truth[:, None]
        + noise * rng.normal(size=(objects, objects, dims))
    )
    return ground_truth, np.float32(unary), np.float32(relative)


def sample_precisions(seed, *shape):
    return np.float32(np.exp(np.random.default_rng([seed, len(shape)]).uniform(-2, 2, shape)))


def solve_least_squares(unary, relative, lam=1.0, p=None, w=None):
    objects = len(unary)
    p = np.ones(objects) if p is None else np.float64(p)
    w = np.ones((objects, objects)) if w is None else np.float64(w)
    m, n = np.nonzero((w > 0) & ~np.eye(objects, dtype=bool))
    identity = sparse.eye_array(objects, format="csr")
    roots = sparse.diags_array(np.concatenate([lam * np.sqrt(p), np.sqrt(w[m, n])]))
    rows = roots @ sparse.vstack([identity, identity[n] - identity[m]])
    targets = roots @ np.concatenate([unary, relative[m, n]])
    # Solving again for the residual recovers the digits that the normal equations lose.
    normal, x = (rows.T @ rows).toarray(), np.zeros(unary.shape)
    for _ in range(3):
        x += np.linalg.solve(normal, rows.T @ (targets - rows @ x))
    return x


def compute_rotation_votes(
    probabilities, direction_probabilities, relative, rotation_bins, direction_bins, voters
):
    costs = -np.log(probabilities)
    for m in range(len(probabilities)):
        neighbours = [n for n in voters if n != m]
        for n in neighbours:
            for b, rotation in enumerate(rotation_bins):
                cosines = direction_bins @ (
                    rotation.T @ relative[m, n] / np.linalg.norm(relative[m, n])
                )
                best = np.argmax(cosines)
                vote = -np.log(direction_probabilities[m, n, best]) + 1 - cosines[best]
                costs[m, b] += min(5 / len(neighbours), 1) * vote
    return np.exp(-costs) / np.exp(-costs).sum(axis=1, keepdims=True)


def check_derivatives(function, arguments, second_order):
    """Compares derivatives along a random direction with central differences, in float64."""
    rng = np.random.default_rng(0)
    direction = [rng.normal(size=np.shape(argument)) for argument in arguments]
    probe = rng.normal(size=jax.eval_shape(function, *arguments).shape)

    def evaluate_line(step):
        return (
            function(*(x + step * v for x, v in zip(arguments, direction, strict=True))) * probe
        ).sum()

    def compute_jvp(step):
        return jax.jvp(evaluate_line, (step,), (1.0,))[1]

    @jax.jit
    def compute_derivatives(step):
        value, reverse = jax.value_and_grad(evaluate_line)(step)
        # Forward over reverse and reverse over forward.
        second = (
            [jax.jacfwd(jax.grad(evaluate_line))(step), jax.grad(compute_jvp)(step)]
            if second_order
            else []
        )
        return value, reverse, compute_jvp(step), *second

    before, (_, *actual), after = (
        np.array(compute_derivatives(step)) for step in (-1e-6, 0.0, 1e-6)
    )
    slope, curvature = (after - before)[:2] / 2e-6
    assert abs(slope) > 1e-3
    np.testing.assert_allclose(actual, [slope] * 2 + [curvature] * 2 * second_order, rtol=1e-5)
