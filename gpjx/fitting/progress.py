"""A progress bar for long fits."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TypeAlias

Advance: TypeAlias = Callable[[int, str], None]
"""Takes the number of units that are newly done, and a status to show."""

QUIET_SECONDS = 2
"""Unless it was asked for, a bar appears only when a job has taken this long."""


def silent(count: int, status: str) -> None:
    """An `Advance` that shows nothing."""


@contextlib.contextmanager
def progress_bar(progress: bool | None, unit: str, total: int | None = None) -> Iterator[Advance]:
    """With `progress=None`, it shows only for long jobs on a terminal or in a notebook."""
    is_watched = getattr(sys.stderr, "isatty", bool)() or "ipykernel" in sys.modules
    if not (is_watched if progress is None else progress):
        yield silent
        return
    from tqdm import tqdm

    delay = 0 if progress else QUIET_SECONDS
    with tqdm(desc="gpjx", total=total, unit=f" {unit}", delay=delay, leave=bool(progress)) as bar:

        def advance(count: int, status: str) -> None:
            bar.set_postfix_str(status, refresh=False)
            bar.update(count)

        yield advance
