"""Covariance kernels: four pure functions, and objects that combine with `+` and `*`.

Example:
    kernel = IntegratedBrownian() + Seasonal(period=365.25) + Matern12()
    posterior = gpjx.GP(kernel).fit(x, y)

Every kernel takes keywords only. Each has an amplitude `tau`, and `columns`, which restricts it
to some inputs by name or position. To write a kernel of your own, see `Custom` or `Simple`.
"""

from gpjx.kernels.base import Kernel, Product, Sum
from gpjx.kernels.custom import Custom
from gpjx.kernels.functions import (
    brownian,
    brownian_plus_constant,
    integrated_brownian,
    integrated_brownian_plus_linear,
)
from gpjx.kernels.matern import Matern12, Matern32, Matern52
from gpjx.kernels.oscillator import SHO
from gpjx.kernels.periodic import Periodic, Seasonal
from gpjx.kernels.polynomials import Constant, Linear
from gpjx.kernels.radial import RBF, RationalQuadratic
from gpjx.kernels.relu import ReLU
from gpjx.kernels.simple import Simple
from gpjx.kernels.splines import Brownian, IntegratedBrownian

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
    "Simple",
    "Sum",
    "brownian",
    "brownian_plus_constant",
    "integrated_brownian",
    "integrated_brownian_plus_linear",
]
