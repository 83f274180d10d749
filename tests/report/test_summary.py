import numpy as np
import oracle
from scipy import signal

import gpjx
from gpjx.report.text import row

X, Y = oracle.sine(60)


def test_the_summary_detects_correlated_noise_and_only_that():
    x = np.linspace(0, 1, 500)
    smooth, doppler = np.sin(8 * x), 5 * np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05))
    for seed in range(3):
        white = 0.3 * np.random.default_rng(seed).standard_normal(500)
        assert (
            "Matern12" in gpjx.GP().fit(x, smooth + signal.lfilter([1], [1, -0.7], white)).summary()
        )
        for curve in (smooth, doppler, 3.0 * (x > 0.4), 0 * x):
            assert "Matern12" not in gpjx.GP().fit(x, curve + white).summary()


def test_the_summary_names_the_one_lengthscale_at_its_bound():
    points = np.c_[X, np.random.default_rng(0).uniform(size=60)]
    summary = gpjx.GP().fit(points, Y, bounds={"lengthscale": ([0, 0], [1, np.inf])}).summary()
    assert "limit of their range: lengthscale[x[0]]" in summary
    assert ["lengthscale[x[0]]", "1", "-"] in map(str.split, summary.splitlines())


def test_the_summary_names_what_the_data_do_not_determine():
    summary = gpjx.GP().fit(np.c_[X, 0 * X], Y).summary()
    assert "do not determine lengthscale[x[1]]:" in summary


def test_a_narrow_interval_far_from_zero_keeps_its_digits():
    assert row("centre", 999997.0, 999996.94, 999997.06)[1:] == ["999997", "999996.9", "999997.1"]
