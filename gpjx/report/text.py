"""Lay out facts, tables and notes as text."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from gpjx.core.types import Array, Scalar
from gpjx.distributions.multivariate import Multivariate

Table: TypeAlias = Sequence[Sequence[str]]
"""A header, and then the rows."""

DIGITS = 6
MOST_DIGITS = 12
"""Numbers that agree to more than this differ by rounding error."""
LEVEL = 0.95
ENDS = ("2.5%", "97.5%")


class Report(str):
    """Text that shows as itself at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def lay_out(
    title: str, facts: Mapping[str, str], tables: Sequence[Table], notes: Sequence[str] = ()
) -> Report:
    """The title and facts, then each table that has rows, and then the notes."""
    width = max(map(len, facts))
    heading = [title, *(f"  {name:<{width}}  {fact}" for name, fact in facts.items())]
    blocks = ["\n".join(map(_inert, heading))]
    blocks += [_aligned(table) for table in tables if len(table) > 1]
    if notes:
        blocks.append("\n".join(f"Note: {_inert(note)}" for note in notes))
    return Report("\n\n".join(blocks))


def _inert(text: str) -> str:
    """Keep a user's line breaks and terminal codes from acting."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _aligned(table: Table) -> str:
    """The first column to the left, and the others to the right."""
    rows = [list(map(_inert, row)) for row in table]
    name_width, *widths = (max(map(len, column)) for column in zip(*rows))
    lines = []
    for name, *cells in rows:
        padded = [name.ljust(name_width), *map(str.rjust, cells, widths)]
        lines.append(("  " + "  ".join(padded)).rstrip())
    return "\n".join(lines)


def row(name: str, *numbers: Scalar) -> list[str]:
    """A name and numbers, with more digits than usual if it takes that to tell them apart."""
    values = [float(number) for number in numbers]
    digits = DIGITS
    while (
        len({f"{value:.{digits}g}" for value in values}) < len(set(values)) and digits < MOST_DIGITS
    ):
        digits += 1
    return [name, *(f"{value:.{digits}g}" for value in values)]


def observations(used: Scalar, missing: Scalar) -> str:
    if not missing:
        return str(int(used))
    return f"{int(used)} ({int(missing)} missing or of zero weight, left out)"


def coefficient_table(
    names: Sequence[str], estimates: Array, errors: Array, distribution: Multivariate
) -> Table:
    rows = map(row, names, estimates, errors, *distribution.interval(LEVEL))
    return [["coefficient", "estimate", "std error", *ENDS], *rows]
