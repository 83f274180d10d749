"""Textbook formulas in NumPy, sharing no code with gpjx."""

import numpy as np
from scipy.linalg import expm

SIX = np.array([0, 1, 2.5, 3, 4.5, 7]), np.array([1.0, 3, 2, 5, 4, 6])


def sine(n, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 10, n))
    return x, np.sin(x) + noise * rng.standard_normal(n)


def brownian(s, t):
    return np.minimum(s, t)


def ibm(s, t):
    lo, hi = np.minimum(s, t), np.maximum(s, t)
    return hi * lo**2 / 2 - lo**3 / 6


def quintic(s, t):
    lo, hi = np.minimum(s, t), np.maximum(s, t)
    return lo**3 * (10 * hi**2 - 5 * hi * lo + lo**2) / 120


def relu(s, t, knots):
    return sum(np.maximum(s - k, 0) * np.maximum(t - k, 0) for k in knots)


def matern(order, r):
    z = np.sqrt(2 * order + 1) * np.abs(r)
    return [1, 1 + z, 1 + z + z**2 / 3][order] * np.exp(-z)


def sho(r, period, quality):
    omega = 2 * np.pi / period
    drift = np.array([[0, 1], [-(omega**2), -omega / quality]])
    return expm(np.abs(r)[..., None, None] * drift)[..., 0, 0]


def seasonal(r, period, harmonics, lengthscale):
    waves = [np.cos(2 * np.pi * j * r / period) for j in range(1, harmonics + 1)]
    return np.mean(waves, 0) * np.exp(-np.abs(r) / lengthscale)


class Exact:
    """The posterior with a flat prior on the columns H, from the bordered kriging system."""

    def __init__(self, K, H, y, noise, invert=np.linalg.inv):
        n, p = H.shape
        self.y, V = y, K + np.diag(np.broadcast_to(noise, n))
        self.bordered = np.block([[V, H], [H.T, np.zeros((p, p))]])
        self.inverse = invert(self.bordered)
        self.P = self.inverse[:n, :n]
        self.beta, self.beta_covariance = self.inverse[n:, :n] @ y, -self.inverse[n:, n:]
        self.edf = n - np.sum(noise * np.diag(self.P))
        self.rss, self.df = y @ self.P @ y, n - p

    @classmethod
    def of(cls, k, degree, x, y, noise, **options):
        self = cls(k(x[:, None], x), x[:, None] ** np.arange(degree + 1), y, noise, **options)
        self.k, self.degree, self.x = k, degree, x
        return self

    @property
    def logdet(self):
        return np.linalg.slogdet(self.bordered)[1]

    @property
    def log_likelihood(self):
        return -0.5 * (self.df * np.log(2 * np.pi) + self.logdet + self.rss)

    def moments(self, cross, columns, prior):
        both = np.hstack([cross, columns])
        weights = both @ self.inverse
        weights += (both - weights @ self.bordered) @ self.inverse  # One step of refinement.
        return weights[:, : len(self.y)] @ self.y, prior - weights @ both.T

    def at(self, new, k=None, degree=None):
        """The mean and covariance of the part with kernel k and a trend up to `degree`."""
        k, powers = k or self.k, np.arange(self.degree + 1)
        columns = new[:, None] ** powers * (powers <= (self.degree if degree is None else degree))
        return self.moments(k(new[:, None], self.x), columns, k(new[:, None], new))


def difference(f, x, h=1e-5):
    """The gradient of f by central differences."""
    return np.array([(f(x + h * e) - f(x - h * e)) / (2 * h) for e in np.eye(len(x))])


def assert_draws(draws, mean, covariance):
    """The sample moments are within five standard errors of a Gaussian's."""
    n, variance = len(draws), np.diag(covariance)
    assert np.all(np.abs(draws.mean(0) - mean) <= 5 * np.sqrt(variance / n) + 1e-9)
    errors = np.sqrt((np.outer(variance, variance) + covariance**2) / n)
    assert np.all(np.abs((draws - mean).T @ (draws - mean) / n - covariance) <= 5 * errors + 1e-12)
