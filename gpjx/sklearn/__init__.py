"""gpjx as a scikit-learn estimator. It needs the `sklearn` extra."""

from gpjx.core.optional import need

need("sklearn", "sklearn")

from gpjx.sklearn.regressor import GPRegressor  # noqa: E402

__all__ = ["GPRegressor"]
