"""Pictures of a posterior, with matplotlib, which is imported only when one is drawn."""

from gpjx.plotting.choose import plot

__all__ = ["plot"]
