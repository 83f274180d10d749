"""The README and the manual run as written, and what they claim holds."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpjx
from docs import run


def forecasting(page):
    six = run.blocks(run.HERE / "forecasting.md")[0]
    assert len([line for line in six.splitlines() if line]) <= 6
    assert page["error"] < 2 and page["covered"] >= 0.9 and page["widest"] < 20


def noise(page):
    naive, better = page["covered"]
    assert naive < 0.7 and better >= 0.9


def nuts(page):
    for name in ("tau", "sigma"):
        draws, exact = np.asarray(page["draws"][name]), getattr(page["exact"], f"{name}_posterior")
        for p in (0.1, 0.5, 0.9):  # Four standard errors, for 2,000 effective draws.
            assert abs(np.mean(draws < exact.quantile(p)) - p) < 4 * np.sqrt(p * (1 - p) / 2000)


def tutorial(page):
    relu, spline = (page[name].predict(page["years"]) for name in ("relu", "spline"))
    assert_allclose(relu.mean, spline.mean, atol=0.02)


def architecture(page):
    """A kernel and a kind of parameter, from one file, fit in any units and with any sign."""
    Bump, x, y = page["Bump"], page["x"], page["y"]
    assert_allclose(page["posterior"].kernel.centre, -3, atol=0.1)
    moved = gpjx.GP(Bump()).fit(1e6 * (x + 10), y)
    assert_allclose(moved.kernel.centre / 1e6 - 10, page["posterior"].kernel.centre, atol=1e-3)
    assert gpjx.GP(Bump()).fit(x, y, bounds={"centre": (-2.5, -1)}).kernel.centre == -2.5
    row = next(line for line in page["posterior"].summary().splitlines() if "centre" in line)
    _, low, high = map(float, row.split()[1:])
    assert -3.3 < low < -3 < high < -2.7


CLAIMS = {
    "architecture": architecture,
    "forecasting": forecasting,
    "noise": noise,
    "jax": nuts,
    "tutorial": tutorial,
}


NUMBER = r"-?\d+\.?\d*(?:e[-+]\d+)?"


def assert_same_output(printed, shown):
    """The words match. Numbers may move a little, as a search or a Markov chain may."""
    printed, shown = (re.sub(r"in \d+ steps", "", text) for text in (printed, shown))
    assert re.sub(NUMBER, "#", printed).split() == re.sub(NUMBER, "#", shown).split()
    numbers = ([*map(float, re.findall(NUMBER, text))] for text in (printed, shown))
    assert_allclose(*numbers, rtol=0.03)


def case(page):
    marks = [pytest.mark.optimised] if page.stem in ("README", "forecasting") else []
    return pytest.param(page, id=page.stem, marks=marks)


@pytest.mark.parametrize("page", [*map(case, run.PAGES)])
def test_page(page, tmp_path, capsys):
    variables, text = run.run(page, tmp_path), page.read_text("utf-8")
    shown = re.findall(r"^```text\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert_same_output(capsys.readouterr().out, "".join(shown))
    CLAIMS.get(page.stem, bool)(variables)
    for picture in re.findall(r'savefig\("(.*?)"', text):
        assert (tmp_path / picture).stat().st_size > 10_000
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]


def test_ci_runs_the_readmes_test_command():
    readme, script = (
        (run.HERE.parent / name).read_text("utf-8") for name in ("README.md", ".ci/run")
    )
    (command,) = (line for line in readme.splitlines() if line.endswith("pytest"))
    assert command in script.splitlines()
