"""The optimiser on its own, on functions in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from gpjx.fitting.lbfgs import minimise
from gpjx.fitting.runs import Point, Start, vector

pytestmark = pytest.mark.usefixtures("x64")


def start(x, low=-50.0, high=50.0, units=1.0, **options):
    vectors = (vector(np.broadcast_to(v, 2).astype(float)) for v in (x, low, high, units))
    return Start(*vectors, **options)


def run(function, starts, groups=None):
    """Minimise a function that gives its value and gradient."""

    def evaluate(_, xs):
        results = [function(np.array(x)) for x in xs]
        return [
            Point(x, float(value), vector(slope), None) for x, (value, slope) in zip(xs, results)
        ]

    return minimise(evaluate, starts, groups or range(len(starts)), report=lambda loss: None)


def rosenbrock(x):
    return optimize.rosen(x), optimize.rosen_der(x)


def test_each_start_reaches_the_minimum_as_it_would_alone():
    starts = [start(x) for x in np.random.default_rng(0).uniform(-3, 3, (6, 2))]
    for together, own in zip(run(rosenbrock, starts), starts):
        assert together.is_converged and (np.diff(together.history) <= 0).all()
        assert_allclose(together.best.x, 1, atol=1e-3)
        assert together.history == run(rosenbrock, [own])[0].history


@pytest.mark.parametrize("seed", range(10))
def test_a_quadratic_in_a_box_matches_bounded_least_squares(seed):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(4, 2)), 3 * rng.normal(size=4)
    low, high = -rng.uniform(0, 1, 2), rng.uniform(0, 1, 2)

    def squares(x):
        assert (low <= x).all() and (x <= high).all()
        return 0.5 * np.sum((A @ x - b) ** 2), A.T @ (A @ x - b)

    (found,) = run(squares, [start(0, low, high)])
    assert found.is_converged
    assert_allclose(found.best.x, optimize.lsq_linear(A, b, (low, high), "bvls").x, atol=1e-4)


def test_units_make_a_badly_scaled_problem_easy():
    scales = np.array([1.0, 1e-6])

    def bowl(x):
        return 0.5 * np.sum((x / scales - 1) ** 2), (x / scales - 1) / scales

    (found,) = run(bowl, [start(0, units=scales)])
    assert_allclose(found.best.x, scales, rtol=1e-6)
    assert len(found.history) < 5


def test_a_failed_evaluation_shortens_the_step_and_a_failed_start_loses():
    def cliff(x):
        return (
            (np.nan, np.nan * x) if x[0] > 0.11 else (50 * np.sum((x - 0.1) ** 2), 100 * (x - 0.1))
        )

    good, bad = run(cliff, [start(0), start(1)], groups=[0, 0])
    assert_allclose(good.best.x, 0.1, atol=1e-5)
    assert bad.loss == np.inf and not bad.is_converged


def test_a_wrong_gradient_does_not_pass_as_converged():
    (found,) = run(lambda x: (1e-3 * np.sum(x**2), -x), [start(1)])
    assert not found.is_converged and found.best.x == (1, 1)


def test_a_run_that_stalls_behind_a_rival_stops_unless_it_is_protected():
    def two_valleys(x):
        if x[0] > 20:
            return np.sum((x - 30) ** 2) - 1000, 2 * (x - 30)
        return rosenbrock(x)

    starts = [start(29), start([-1.2, 1]), start([-1.2, 1], is_protected=True)]
    _, dropped, protected = run(two_valleys, starts, groups=[0, 0, 0])
    assert protected.is_converged and not dropped.is_converged
    assert len(dropped.history) < len(protected.history) / 2
