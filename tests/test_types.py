"""What users' type checkers and `help` see."""

import inspect

import pytest

import gpjx

MODULES = (gpjx, gpjx.kernels, gpjx.paths)
PUBLIC = [getattr(module, name) for module in MODULES for name in module.__all__]


def functions():
    """The public functions, and the public methods of the classes that users call."""
    yield from filter(inspect.isfunction, PUBLIC)
    for kind in (gpjx.GP, gpjx.MarginalPosterior, gpjx.LinearPosterior, gpjx.Normal):
        for name, member in inspect.getmembers(kind):
            function = member.fget if isinstance(member, property) else member
            if inspect.isfunction(function) and not name.startswith("_"):
                yield function


@pytest.mark.parametrize("function", [*functions()], ids=lambda function: function.__qualname__)
def test_a_public_function_is_documented_and_has_a_true_return_type(function):
    assert inspect.getdoc(function)
    returned = str(function.__annotations__["return"])
    assert "Any" not in returned and "object" not in returned


def test_every_kernel_lists_its_arguments_and_has_an_example():
    kinds = [
        kind for kind in PUBLIC if inspect.isclass(kind) and issubclass(kind, gpjx.kernels.Simple)
    ]
    assert len(kinds) > 10
    for kind in kinds:
        assert "Example:" in kind.__doc__
        assert all(f"{name}:" in kind.__doc__ for name in inspect.signature(kind).parameters)
