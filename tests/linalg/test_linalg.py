import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpjx.linalg.roots import square_root
from gpjx.linalg.rules import gauss_rule
from gpjx.linalg.triangles import host_triangle, invert_triangle, triangle


@pytest.mark.parametrize("n", [2, 50, 70_000])
def test_both_triangles_hold_the_cross_products(n):
    Z = np.random.default_rng(n).normal(size=(n, 4))
    for R in (triangle(Z.T), host_triangle(Z.__getitem__, n, 4)):
        assert_allclose(R.T @ R, Z.T @ Z, atol=1e-12 * n)
        assert (np.tril(R, -1) == 0).all()


def test_the_inverse_of_a_triangle():
    R = np.triu(np.random.default_rng(0).uniform(1, 2, (6, 6)))
    assert_allclose(invert_triangle(R) @ R, np.eye(6), atol=1e-14)


def test_the_root_of_a_singular_covariance():
    factor = np.random.default_rng(0).normal(size=(5, 2))
    root = square_root(factor @ factor.T)
    assert_allclose(root @ root, factor @ factor.T, atol=1e-13)


def test_a_gauss_rule_of_k_nodes_keeps_2k_moments():
    rng = np.random.default_rng(0)
    points, weights = rng.uniform(-1, 2, 300), rng.dirichlet(np.ones(300))
    nodes, node_weights = gauss_rule(points, weights, 6)
    assert len(nodes) == 6
    assert_allclose(node_weights @ np.vander(nodes, 12), weights @ np.vander(points, 12))
