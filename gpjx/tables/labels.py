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


def index_of(data: object) -> "pd.Index | None":
    """The labels of the rows of a pandas series or frame, or of an xarray's first dimension."""
    if is_pandas(data):
        return data.index
    if hasattr(data, "indexes") and hasattr(data, "dims"):
        return data.indexes.get(next(iter(data.dims), None))
    return None


def check_indexes(**arguments: object) -> None:
    """Rows are paired by position, so labelled objects must agree on what each position is."""
    found = {name: index_of(data) for name, data in arguments.items() if data is not None}
    indexes = [(name, index) for name, index in found.items() if index is not None]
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
        index = data if is_pandas_index(data) else index_of(data)
        return NO_LABELS if index is None else cls(index)

    def __eq__(self, other: object) -> bool:
        """Equal labels let two posteriors share the compilation of a user's function."""
        if not isinstance(other, RowLabels):
            return False
        if is_pandas_index(self.source) and is_pandas_index(other.source):
            return self.source is other.source or self.source.identical(other.source)
        return self.source is other.source

    def __hash__(self) -> int:
        return len(self.source) if is_pandas_index(self.source) else id(self.source)

    def to_pandas(self) -> "pd.Index | None":
        return self.source() if callable(self.source) else self.source


NO_LABELS = RowLabels()
