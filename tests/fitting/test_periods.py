import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpjx
from gpjx import kernels as gk
from gpjx.fitting.periodograms import likely_periods


def found(posterior):
    return [posterior.kernel.tau, posterior.sigma]


def waves(x, *periods):
    noise = 0.2 * np.random.default_rng(1).standard_normal(len(x))
    return sum(k * np.sin(2 * np.pi * x / period) for k, period in enumerate(periods, 1)) + noise


@pytest.mark.parametrize(
    "bounds", [None, {"0.period": (5, 10), "1.period": (20, 40)}, {"period": (0.01, 1e3)}]
)
def test_each_periodic_term_finds_its_own_period(bounds):
    x = np.arange(120.0)
    kernel = gpjx.GP(gk.Periodic() + gk.Periodic()).fit(x, waves(x, 7, 30), bounds=bounds).kernel
    assert_allclose(sorted(term.period for term in kernel.terms), [7, 30], rtol=0.01)


@pytest.mark.parametrize(
    ("period", "start", "bounds"), [(1.3, 1, None), (1.3, 1.33, None), (0.11, 1, (0.1, 0.13))]
)
def test_uneven_times_reveal_a_period_below_their_spacing(period, start, bounds):
    x = np.random.default_rng(0).uniform(0, 150, 60)
    posterior = gpjx.GP(gk.Periodic(period=start)).fit(
        x, waves(x, period), bounds=bounds and {"period": bounds}
    )
    assert_allclose(posterior.kernel.period, period, rtol=1e-3)


@pytest.mark.parametrize("n", [40, 5000, 50_000])
def test_no_start_is_an_alias_of_even_times(n):
    x = np.arange(float(n))
    found = likely_periods(x, waves(x, 4.3), 1.0, [], (0.01, np.inf), None)
    assert min(found) >= 2
    assert_allclose(found[0], 4.3, rtol=4 / n)
