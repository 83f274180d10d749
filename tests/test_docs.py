"""The README and the manual run as written, and what they claim holds."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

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


CLAIMS = {"forecasting": forecasting, "noise": noise, "jax": nuts, "tutorial": tutorial}


@pytest.mark.parametrize("page", run.PAGES, ids=lambda page: page.stem)
def test_page(page, tmp_path):
    variables, text = run.run(page, tmp_path), page.read_text("utf-8")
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
