import copy
import inspect

import jax
import numpy as np
import oracle
import pytest

import gpjx
from gpjx import kernels as gk
from gpjx.fitting.fit import plan_for, set_up
from gpjx.fitting.plan import Options
from gpjx.model.build import read_data
from gpjx.model.data import Observations
from gpjx.parameters.parameter import Parameter
from gpjx.parameters.parametric import Tunable, tunable
from gpjx.parameters.transforms import AnySign


def given(kernel):
    return [slot.name for slot in kernel.slots() if slot.is_given]


def search(model, **options):
    data = read_data(model, Observations(*oracle.sine(30)))
    return set_up(model, data, plan_for(model, data, Options(**options)))[1]


def test_a_value_is_given_even_if_it_equals_the_default():
    kernel = gk.RBF(lengthscale=1) + gk.Seasonal(period=7) * gk.Matern12()
    assert given(kernel) == given(copy.deepcopy(kernel)) == ["0.lengthscale", "1.0.period"]
    assert given(kernel.with_parameters({"1.1.tau": 1}))[-1] == "1.1.tau"
    assert search(gpjx.GP(gk.RBF())).plan.given == set()
    assert search(gpjx.GP(gk.RBF(tau=1), sigma=1)).plan.given == {"tau", "sigma"}


def test_what_was_given_is_no_part_of_a_kernels_structure():
    assert jax.tree.structure(gk.RBF()) == jax.tree.structure(gk.RBF(tau=2, lengthscale=3))


@pytest.mark.parametrize(
    ("fixed", "held"),
    [
        ("tau", ["0.tau", "1.0.tau", "1.1.tau"]),
        ("1.lengthscale", ["1.0.lengthscale", "1.1.lengthscale", "1.1.tau"]),
        ("1.0.tau", ["1.0.tau"]),
    ],
)
def test_an_alias_covers_the_parameters_below_it(fixed, held):
    kernel = gk.Brownian() + gk.RBF() * gk.Matern12()
    free = search(gpjx.GP(kernel), fixed=fixed).plan.free
    assert sorted(kernel.parameters.keys() - free) == sorted(held)


@pytest.mark.parametrize("name", ["period", "lengthscale", "xtau"])
def test_a_custom_parameters_limits_do_not_depend_on_its_name(name):
    def limits(key):
        kernel = gk.Custom(lambda s, t, **p: 1 / (1 + ((s - t) / p[key]) ** 2), **{key: 2.0})
        return np.array(search(gpjx.GP(kernel)).limits)

    assert (limits(name) == limits("w")).all()


def test_help_shows_each_default():
    keywords = inspect.signature(gk.Seasonal).parameters
    assert repr(keywords["tau"].default) == "1.0"
    assert keywords["period"].default is inspect.Parameter.empty


def test_a_parameter_of_any_sign_may_start_at_zero_with_no_range_of_its_own():
    class Signed(Parameter):
        transform = AnySign()

    class Tilted(gk.RBF):
        tilt: Tunable = tunable(Signed(default=0.0))

    found = search(gpjx.GP(Tilted()))
    low, near, far, high = np.array(found.limits)[:, found.entries["tilt"]].ravel()
    assert -np.inf < low < near < 0 < far < high < np.inf


def test_none_is_no_value():
    with pytest.raises(ValueError, match="tau must be finite"):
        gk.RBF(tau=None)
    assert gk.Seasonal(period=2, lengthscale=None).lengthscale == 200
