import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import gpjx


def found(posterior):
    return [posterior.kernel.tau, posterior.sigma]


def test_fit_many_gives_the_answers_of_fit_and_isolates_bad_series():
    xs, ys = map(list, zip(*(oracle.sine(n, n) for n in [*range(20, 60), 100])))
    ys[3], xs[7], ys[9] = ys[3][:-1], np.full_like(xs[7], np.nan), 0 * ys[9] + 2
    with pytest.warns(gpjx.ConvergenceWarning, match=r"indices \[3, 7\]"):
        fits = gpjx.GP().fit_many(xs, ys)
    frame = fits.to_frame()
    assert len(fits) == 41 and list(fits.errors) == [3, 7] == list(
        frame.index[frame.status == "failed"]
    )
    assert not fits[3] and fits[9].fit_result.noise_at_zero
    with pytest.raises(ValueError, match="Series 7 failed: x must be finite"):
        fits[7].predict()
    for i in set(range(41)) - {3, 7}:
        alone = gpjx.GP().fit(xs[i], ys[i])
        assert_allclose(
            [found(fits[i]), frame.loc[i, ["tau", "sigma"]]], [found(alone)] * 2, rtol=1e-9
        )
    assert_allclose(fits[-1].predict(NEW := [1.0, 12.0]).mean, alone.predict(NEW).mean, rtol=1e-9)


def test_fit_many_takes_the_options_of_fit():
    xs, ys = zip(*(oracle.sine(n, n) for n in (30, 40, 50)))
    options, errors = {"bounds": {"tau": (0.1, 0.5)}}, [np.full(len(x), 0.1) for x in xs]
    for fit, x, y in zip(gpjx.GP().fit_many(xs, ys, yerr=errors, **options), xs, ys):
        assert_allclose(found(fit), found(gpjx.GP().fit(x, y, yerr=0.1, **options)), rtol=1e-9)
