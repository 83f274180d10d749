import nist
import numpy as np
import oracle
import pandas as pd
import pytest
import references
from numpy.testing import assert_allclose
from scipy import linalg

import gpjx


def digits(got, certified):
    certified = np.array(certified, float)
    error = np.abs(got - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(error.max(), 1e-15))


@pytest.mark.parametrize("name", nist.CERTIFIED)
def test_nist_to_the_digits_of_householder_qr(name):
    case, (H, y) = nist.CERTIFIED[name], nist.design(name)
    intercept = not name.startswith("NoInt")
    Q, R = np.linalg.qr(H)
    beta = linalg.solve_triangular(R, Q.T @ y)
    s = np.linalg.norm(y - H @ beta) / (len(y) - len(R)) ** 0.5
    householder = beta, s * np.linalg.norm(linalg.solve_triangular(R, np.eye(len(R))), axis=1), s

    posterior = gpjx.linear_regression(H[:, int(intercept) :], y, intercept=intercept)
    ours = (
        posterior.coefficients.loc,
        posterior.coefficients.scale.diagonal() ** 0.5,
        posterior.residual_std,
    )
    for got, peer, certified in zip(
        ours, householder, (case.coefficients, case.errors, case.residual_std)
    ):
        assert digits(got, certified) >= max(digits(peer, certified) - 1, 6.4 * (name == "Filip"))
    assert_allclose(posterior.r_squared, case.r_squared, rtol=1e-7)


# From A. Guntuboyina's notebooks for STAT 238 (UC Berkeley, 2026).
@pytest.mark.parametrize(
    ("data", "drop", "df", "loglik"),
    [(references.earnings_sample, 12, 448, -376.83), (references.earnings, 2, 25375, -22188.0)],
)
def test_redundant_knots_are_named_and_can_be_dropped(data, drop, df, loglik):
    x, y = data()
    with pytest.raises(ValueError, match=f"collinear.*Drop {drop} "):
        gpjx.linear_regression(np.maximum(x[:, None] - np.arange(63), 0), y)
    posterior = gpjx.linear_regression(np.maximum(x[:, None] - np.unique(x)[:-1], 0), y)
    assert posterior.coefficients.df == df
    assert float(f"{posterior.log_likelihood:.5g}") == loglik


def test_collinear_designs_are_named():
    x, y = oracle.sine(20)
    with pytest.raises(ValueError, match=r"\['a', 'c'\]"):
        gpjx.linear_regression(pd.DataFrame({"a": x, "b": x**2, "c": 1e6 + 0.1 * x}), y)
    with pytest.raises(ValueError, match="n = 2 and p = 2"):
        gpjx.linear_regression(x[:2], y[:2])
    with pytest.raises(ValueError, match="must be finite, but is inf at position 19"):
        gpjx.linear_regression(np.append(x[1:], np.inf), y)
