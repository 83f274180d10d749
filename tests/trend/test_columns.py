import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpjx
from gpjx import kernels as gk
from gpjx.trend import monomials
from gpjx.trend.columns import Trend

X, Y = oracle.sine(20)
FRAME = pd.DataFrame({"id": np.random.default_rng(0).permutation(20), "a": X})


def test_the_automatic_trend_covers_only_the_columns_that_need_it(tmp_path):
    posterior = gpjx.GP(gk.IntegratedBrownian(columns="a"), sigma=0.3).condition(FRAME, Y)
    alone = gpjx.GP(sigma=0.3).condition(X, Y)
    gpjx.save(posterior, tmp_path / "file")
    for each in (posterior, gpjx.load(tmp_path / "file")):
        assert_allclose(each.log_marginal_likelihood, alone.log_marginal_likelihood)
        assert_allclose(each.predict(FRAME.assign(id=99)).interval(), alone.predict().interval())
        assert_allclose(each.coefficients.mean, alone.coefficients.mean)
    assert "linear in a" in posterior.summary()


def test_only_a_flat_slope_in_its_own_column_swallows_a_linear_term():
    spline = gk.IntegratedBrownian(columns="a")
    assert (
        len(
            gpjx.GP(spline + gk.Linear(columns="id"), sigma=1.0)
            .condition(FRAME, Y)
            .coefficients.mean
        )
        == 2
    )
    with pytest.raises(ValueError, match="swallow the Linear term"):
        gpjx.GP(spline + gk.Linear(columns=1), sigma=1.0).condition(FRAME, Y)


@pytest.mark.parametrize("chosen", [monomials.up_to(2, 3), ((), (0,), (2,), (2, 2)), ((),)])
def test_the_user_basis_gives_the_same_curve(chosen):
    rng = np.random.default_rng(0)
    x, covariates = rng.normal(size=(3, 9)), rng.normal(size=(2, 9))
    trend = Trend(corner=rng.normal(size=3), baseline=rng.normal(size=3), monomials=chosen)
    beta, (matrix, shift) = rng.normal(size=trend.width), trend.user_basis()
    inner = beta @ [*trend.polynomials(x), *trend.centred(covariates)] + trend.baseline[-1]
    users = [*(x[list(monomial)].prod(0) for monomial in chosen), *covariates]
    assert_allclose((matrix @ beta + shift) @ users, inner)
