"""Optimisers that need more than `fit` can give are named in the error."""

import optax
import oracle
import pytest

from gpjx import GP

ADAM = optax.adam(0.05)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lookahead(ADAM, sync_period=5, slow_step_size=0.5),
        optax.contrib.sophia(0.05),
        optax.contrib.sam(ADAM, optax.sgd(0.01), opaque_mode=True),
    ],
    ids=["lookahead", "sophia", "sam"],
)
def test_an_unusable_optimiser_is_named(optimizer):
    with pytest.raises(TypeError, match="lookahead, sophia and opaque sam"):
        GP().fit(*oracle.sine(20), optimizer=optimizer)
