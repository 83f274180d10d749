import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpjx.likelihoods.gaussian import Gaussian
from gpjx.model.arrange import sort_rows
from gpjx.solvers.system import Rows


@pytest.mark.parametrize("seed", range(5))
def test_one_row_map_serves_any_response(seed):
    rng = np.random.default_rng(seed)
    x, y, other = rng.integers(0, 8, 30) / 1.0, rng.normal(size=30), rng.normal(size=30)
    y[rng.random(30) < 0.2] = np.nan
    weights, is_present = rng.uniform(0.5, 2, 30), ~np.isnan(y)
    rows, row_map = sort_rows(Rows(x[None], y), Gaussian())
    assert_array_equal(row_map.restore(rows.y, 30), y)

    collapsed, ties = row_map.collapse(row_map.sort(Rows(x[None], other, weights)))
    groups = [is_present & (x == level) for level in np.unique(x[is_present])]
    means = [np.average(other[group], weights=weights[group]) for group in groups]
    squares = [weights[group] @ (other[group] - mean) ** 2 for group, mean in zip(groups, means)]
    assert_allclose(collapsed.y, means)
    assert_allclose([ties.removed, ties.squares], [is_present.sum() - len(groups), sum(squares)])
