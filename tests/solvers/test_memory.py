import subprocess
import sys


def test_memory_is_linear_in_observations_and_points():
    script = """
import resource, jax, numpy as np, gpjx
x, new = np.random.default_rng(0).uniform(0, 100, (2, 10**5))
posterior = gpjx.GP().condition(x, np.sin(x))
draws, prediction = posterior.sample(jax.random.key(0), new, 100), posterior.predict(new)
assert abs(((draws - prediction.mean) ** 2 / prediction.variance).mean() - 1) < 0.05
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    # A child's peak starts at its parent's, so a small process stands between this one and it.
    launcher = "import subprocess, sys; subprocess.run([sys.executable, *sys.argv[1:]], check=True)"
    peak = int(subprocess.check_output([sys.executable, "-c", launcher, "-c", script]))
    assert peak < 2e9 / (1 if sys.platform == "darwin" else 1024)
