"""Save and load posteriors. docs/saving.md describes the format.

A file holds the data and the parameters, never a solver's working state, so that the solvers
are free to change.
"""

from gpjx.storage.files import load, save
from gpjx.storage.records import VERSION

__all__ = ["VERSION", "load", "save"]
