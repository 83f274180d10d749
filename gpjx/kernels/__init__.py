"""Covariance kernels: four pure functions, and objects that combine with `+` and `*`."""

from gpjx.kernels.base import Kernel, Product, Sum
from gpjx.kernels.custom import Custom
from gpjx.kernels.oscillating import SHO, Periodic, Seasonal
from gpjx.kernels.radial import RBF, Matern12, Matern32, Matern52, RationalQuadratic
from gpjx.kernels.splines import (
    Brownian,
    Constant,
    IntegratedBrownian,
    Linear,
    ReLU,
    brownian,
    brownian_plus_constant,
    integrated_brownian,
    integrated_brownian_plus_linear,
)

__all__ = [
    "RBF",
    "SHO",
    "Brownian",
    "Constant",
    "Custom",
    "IntegratedBrownian",
    "Kernel",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "Periodic",
    "Product",
    "RationalQuadratic",
    "ReLU",
    "Seasonal",
    "Sum",
    "brownian",
    "brownian_plus_constant",
    "integrated_brownian",
    "integrated_brownian_plus_linear",
]
