import oracle
from numpy.testing import assert_allclose
from scipy import stats

import gpjx

X, Y = oracle.SIX


def test_normal_predictions_match_scipy():
    prediction = gpjx.GP(sigma=1.0).condition(X, Y).predict()
    peer = stats.norm(prediction.mean, prediction.std)
    assert_allclose(prediction.interval(0.9), peer.interval(0.9))
    assert_allclose(prediction.log_prob(Y[:, None]), peer.logpdf(Y))
    assert_allclose(prediction.cdf(Y), peer.cdf(Y))
