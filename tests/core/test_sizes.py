import oracle
from numpy.testing import assert_allclose

import gpjx


def test_nearby_sizes_share_compilations(compilations):
    for n in range(500, 530):
        x, y = oracle.sine(n)
        before = len(compilations)
        posterior = gpjx.GP().fit(x, y)
        posterior.predict().interval(0.95)
        assert n in (500, 521) or len(compilations) == before
    truth = oracle.Exact.of(
        lambda s, t: posterior.kernel.tau**2 * oracle.ibm(s, t), 1, x, y, posterior.sigma**2
    )
    assert_allclose(posterior.log_marginal_likelihood, truth.log_likelihood, rtol=1e-9)
