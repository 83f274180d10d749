"""What pandas knows about rows beside their values: the index."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeGuard

if TYPE_CHECKING:
    import pandas as pd


def is_pandas(data: object) -> TypeGuard["pd.Series | pd.DataFrame"]:
    """Whether `data` is a pandas series or frame. It does not import pandas to find out."""
    return hasattr(data, "iloc")


def is_pandas_index(data: object) -> TypeGuard["pd.Index"]:
    return hasattr(data, "get_indexer")


def check_indexes(**arguments: object) -> None:
    """Rows are paired by position, so pandas objects must agree on what each position is."""
    indexes = [(name, data.index) for name, data in arguments.items() if is_pandas(data)]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if len(index) == len(first) and not index.equals(first):
            raise ValueError(
                f"The indexes of {first_name} and {name} disagree, so their rows may not "
                "match. Align them, or pass .to_numpy() to pair them by position."
            )


class RowLabels:
    """A pandas index, or none, in a form that a pytree's structure can hold.

    `source` may be a function that makes the index, so that a file opens without pandas.
    """

    def __init__(self, source: "pd.Index | Callable[[], pd.Index] | None" = None) -> None:
        self.source = source

    @classmethod
    def of(cls, data: object) -> "RowLabels":
        """The labels of a pandas series, frame or index. Other data has none."""
        if is_pandas(data):
            return cls(data.index)
        return cls(data) if is_pandas_index(data) else NO_LABELS

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RowLabels) and self.source is other.source

    def __hash__(self) -> int:
        return id(self.source)

    def to_pandas(self) -> "pd.Index | None":
        return self.source() if callable(self.source) else self.source


NO_LABELS = RowLabels()
