"""The gradient of the likelihood, from the smoother and never through the filter.

The smoother gives the derivative in each step's A, Q, noise and observation. JAX then only has
to differentiate the few lines that make those from the parameters.

Reference: Koopman and Shephard, Biometrika 79 (1992).
"""

import jax
import jax.numpy as jnp

from gpjx.core.types import Array, Numbers
from gpjx.kernels.base import Kernel
from gpjx.likelihoods.gaussian import Gaussian
from gpjx.linalg.small import Matrix
from gpjx.solvers.base import Gradient
from gpjx.solvers.statespace.smoother import Smoother
from gpjx.solvers.statespace.sweep import Filtered, Stretch, Sweep
from gpjx.solvers.system import Rows


def score(sweep: Sweep, filtered: Filtered, T: Array) -> Gradient:
    """See `Solver.score`."""
    system = sweep.system
    mixing = sweep.form.from_entries(T)

    def of_block(
        smoother: Smoother, stretch: Stretch, adjoints: list[Matrix]
    ) -> tuple[Kernel, Gaussian, Stretch]:
        r_after, N_after = adjoints
        solved = smoother.solved(r_after)
        r = smoother.r_across_row(r_after)
        N = smoother.N_across_row(N_after)
        by_Q = (r @ r.T - N).symmetrised()
        by_A = r @ smoother.before.mean.T + by_Q @ smoother.steps.A @ smoother.before.covariance
        by_noise = solved.inner(solved) - smoother.inverse_diagonal(N_after)

        def linearised(kernel: Kernel, likelihood: Gaussian, stretch: Stretch) -> jax.Array:
            steps = sweep.steps(kernel, likelihood, stretch, mixing)
            through_variances = by_Q.inner(steps.Q) + by_noise * steps.noise
            return jnp.sum(by_A.inner(steps.A) + 0.5 * through_variances - solved.inner(steps.z))

        return jax.grad(linearised, (0, 1, 2))(system.kernel, system.likelihood, stretch)

    (r, N), (kernels, likelihoods, stretches) = sweep.adjoint(filtered, of_block, mixing)

    def through_first_state(kernel: Kernel, rows: Rows) -> Numbers:
        return 0.5 * (r @ r.T - N).inner(sweep.initial(kernel, rows.x[0, 0]))

    first_kernel, first_rows = jax.grad(through_first_state, (0, 1))(system.kernel, system.rows)
    _, unsplit = jax.vjp(sweep.split, system.rows)
    (rows,) = unsplit(stretches)
    return Gradient(
        kernel=jax.tree.map(lambda first, rest: first + rest.sum(0), first_kernel, kernels),
        likelihood=jax.tree.map(jnp.sum, likelihoods),
        rows=jax.tree.map(jnp.add, first_rows, rows),
    )
