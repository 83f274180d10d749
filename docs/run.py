"""Run the Python blocks of the manual's pages. As a script, it redraws `pictures/`."""

import contextlib
import re
import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt

HERE = Path(__file__).resolve().parent
PAGES = [HERE.parent / "README.md", *sorted(HERE.glob("*.md"))]


def blocks(page: Path) -> list[str]:
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def run(page: Path, folder: Path) -> dict[str, object]:
    """Run a page from top to bottom in `folder`, and give its variables."""
    variables: dict[str, object] = {}
    plt.switch_backend("agg")
    try:
        with contextlib.chdir(folder):
            for block in blocks(page):
                exec(compile(block, str(page), "exec"), variables)
    finally:
        jax.config.update("jax_enable_x64", False)
        plt.close("all")
    return variables


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        run(page, HERE / "pictures")
