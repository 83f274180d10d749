"""Sample paths: Brownian and integrated Brownian by cumulative sums, and any kernel by Cholesky.

Example:
    t = np.linspace(0, 1, 1000)
    B = gpjx.paths.brownian(jax.random.key(0), t, n_paths=5)
"""

from gpjx.paths.samplers import brownian, cholesky, integrated_brownian

__all__ = ["brownian", "cholesky", "integrated_brownian"]
