"""A solver can be added in one file. This one is the textbook's, with an explicit inverse."""

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import gpjx
from gpjx import kernels as gk
from gpjx.core.pytree import replace
from gpjx.kernels.derivatives import covariance_of
from gpjx.linalg.triangles import triangle
from gpjx.model.build import build, read_data
from gpjx.model.data import Observations
from gpjx.solvers.base import Gradient, Projection, Reduction, Solution, Solver
from gpjx.solvers.dense import MatrixJoint


def covariance_matrix(system):
    x, (is_present, noise) = system.rows.x, system.noise(system.rows)
    K = system.process.covariance(x[:, :, None], x[:, None, :])
    return K * jnp.outer(is_present, is_present) + jnp.diag(noise)


def triangle_of(V, columns):
    return triangle(jnp.linalg.solve(jnp.linalg.cholesky(V), columns.T).T)


class Textbook(Solver):
    name = "textbook"

    def cost(self, shape):
        return shape.rows**3

    def reduce(self, system):
        V = covariance_matrix(system)
        R = triangle_of(V, jnp.stack(system.columns(system.rows)))
        return Reduction(jnp.linalg.slogdet(V)[1], R, factor=None)

    def score(self, system, reduction, T):
        def value(parts):
            logdet, R, _ = self.reduce(replace(system, **parts._asdict()))
            return -0.5 * (logdet + jnp.sum((R @ T) ** 2))

        return jax.grad(value)(Gradient(system.kernel, system.likelihood, system.rows))

    def solve(self, system, kept, columns):
        V = covariance_matrix(system)
        inverse = jnp.linalg.inv(V)
        return Solution(columns @ inverse, inverse.diagonal(), triangle_of(V, columns))

    def project(self, system, kept, query):
        R, means, joint = self.project_jointly(system, kept, query)
        return Projection(R, means, joint.covariance().diagonal())

    def project_jointly(self, system, kept, query):
        @jax.jit
        def moments(system, new):
            terms, x = [system.process.terms[i] for i in query.terms], system.rows.x
            cross = covariance_of(terms, query.orders)(new[:, :, None], x[:, None])
            prior = covariance_of(terms, query.orders, query.orders)(new[:, :, None], new[:, None])
            V, Z = covariance_matrix(system), jnp.stack(system.columns(system.rows))
            weights = jnp.linalg.solve(V, (cross * ~system.rows.is_absent).T)
            return triangle_of(V, Z), Z @ weights, prior - cross @ weights

        R, means, matrix = map(np.asarray, moments(system, query.x))
        return Projection(R, means, MatrixJoint(matrix))


def test_a_solver_from_one_file_serves_a_whole_fit(tmp_path):
    (x, y), new = oracle.sine(30), np.array([-1.0, 4.0, 12.0])

    def answers(posterior):
        slope, loo = posterior.predict(new, derivative=1), posterior.loo()
        parameters = [posterior.kernel.tau, posterior.sigma, posterior.edf]
        return np.hstack([*parameters, slope.mean, slope.std, loo.mean, loo.std])

    posterior = gpjx.GP(solver=Textbook()).fit(x, y)
    assert posterior.solver == "textbook"
    assert_allclose(answers(posterior), answers(gpjx.GP().fit(x, y)), rtol=1e-5)
    with pytest.raises(ValueError, match="textbook solver has no integrals"):
        posterior.integral(1, 5)
    with pytest.raises(TypeError, match="own solvers"):
        gpjx.save(posterior, tmp_path / "file")


def test_solve_takes_any_right_hand_side(solver, x64):
    x, y = oracle.sine(20)
    curve = gpjx.GP(gk.Matern32(), sigma=0.3, solver=solver).condition(x, y).curve
    system = curve.problem.system.padded()
    columns = np.zeros((5, system.length))
    columns[:, :20] = B = np.random.default_rng(0).normal(size=(5, 20))
    values, diagonal, R = jax.jit(system.solver.solve)(system, curve.kept, columns)
    inverse = np.linalg.inv(oracle.matern(1, x[:, None] - x) + 0.09 * np.eye(20))
    assert_allclose(values[:, :20], B @ inverse, rtol=1e-9)
    assert_allclose(diagonal[:20], inverse.diagonal(), rtol=1e-9)
    assert_allclose(R.T @ R, B @ inverse @ B.T, rtol=1e-9)


@pytest.mark.parametrize(
    ("kernel", "shape", "chosen"),
    [
        (gk.Matern32(), (6,), "statespace"),
        (gk.Matern32(), (6, 2), "dense"),
        (gk.RBF(), (6,), "dense"),
        (gk.Seasonal(period=1, harmonics=9), (295,), "dense"),
        (gk.Seasonal(period=1, harmonics=9), (296,), "statespace"),
        (gk.Seasonal(period=1, harmonics=9) + gk.Brownian(), (6,), "statespace"),
    ],
)
def test_auto_takes_the_cheapest_accurate_solver(kernel, shape, chosen):
    x, model = np.random.default_rng(0).uniform(size=shape), gpjx.GP(kernel)
    data = read_data(model, Observations(x, np.arange(len(x))))
    assert build(model, data).system.solver.name == chosen


def test_the_filter_asks_xla_for_one_native_loop(x64):
    model, x = gpjx.GP(sigma=1.0, schedule="sequential"), np.arange(1000.0)
    program = jax.jit(model.log_marginal_likelihood).lower(x, x).as_text()
    assert 'xla_cpu_small_call = "true"' in program


def test_a_solvers_options_tell_it_apart():
    class Tuned(Textbook):
        depth: int = 1

    assert Tuned() == Tuned(depth=1) != Tuned(depth=2)
