"""The shape of the code, as docs/architecture.md describes it."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import gpjx
from gpjx.solvers.choose import NAMES

ROOT = Path(gpjx.__file__).parent
ARCHITECTURE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text("utf-8")
LAYERS = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", ARCHITECTURE, re.MULTILINE)

# A system names its solver's type, and a posterior its model's. Neither import ever runs.
ONLY_FOR_TYPES = {"gpjx.solvers.base", "gpjx.gp"}


def module_name(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


TREES = {module_name(path): ast.parse(path.read_text("utf-8")) for path in ROOT.rglob("*.py")}


def layer(module):
    return module.split(".")[1]


def imports(node, is_for_types=False):
    """Each module of gpjx that is imported, the name taken from it, and whether that never runs."""
    if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "gpjx":
        for alias in node.names:
            inner = f"{node.module}.{alias.name}"
            yield (inner if inner in TREES else node.module), alias.name, is_for_types
    is_guard = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in ast.iter_child_nodes(node):
        yield from imports(child, is_for_types or is_guard)


def dependencies(module):
    found = imports(TREES[module])
    return {other for other, _, for_types in found if not (for_types and other in ONLY_FOR_TYPES)}


def outside(folder):
    inner = {module: tree for module, tree in TREES.items() if module != "gpjx"}
    return [(m, n) for m, tree in inner.items() if layer(m) != folder for n in ast.walk(tree)]


def test_each_layer_imports_only_from_those_above_it():
    modules = TREES.keys() - {"gpjx", "gpjx.__main__"}
    assert {layer(module) for module in modules} == set(LAYERS) - {"__main__"}
    upward = [
        (module, other)
        for module in modules
        for other in dependencies(module)
        if LAYERS.index(layer(other)) > LAYERS.index(layer(module))
    ]
    assert upward == []


def test_no_modules_import_each_other():
    order = graphlib.TopologicalSorter({module: dependencies(module) for module in TREES})
    assert set(order.static_order()) == set(TREES)


def test_no_private_name_is_imported():
    names = [name for tree in TREES.values() for _, name, _ in imports(tree)]
    assert len(names) > 100 and [name for name in names if name.startswith("_")] == []


def test_only_the_solvers_know_their_names_and_classes():
    for module, node in outside("solvers"):
        assert not (isinstance(node, ast.Constant) and node.value in NAMES), module
        assert not (isinstance(node, ast.Name) and node.id in ("Dense", "StateSpace")), module


def test_only_the_kernels_test_a_kernels_class():
    classes = {name for name in gpjx.kernels.__all__ if name[0].isupper()} - {"Kernel"}
    for module, node in outside("kernels"):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
            tested = re.findall(r"(?<!theirs\.)\b\w+", ast.unparse(node.args[1]))
            assert classes.isdisjoint(tested), module


@pytest.mark.parametrize("folder", ["model", "fitting", "report", "posterior", "solvers"])
def test_no_parameters_name_is_parsed(folder):
    parsers = {"endswith", "startswith", "rpartition", "removesuffix", "removeprefix", "rsplit"}
    nodes = (node for m, tree in TREES.items() if f".{folder}." in m for node in ast.walk(tree))
    assert parsers.isdisjoint(node.attr for node in nodes if isinstance(node, ast.Attribute))


def test_the_tests_mirror_the_folders():
    tested = {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")}
    folders = {path.parent.name for path in ROOT.glob("*/__init__.py")}
    assert tested == folders
