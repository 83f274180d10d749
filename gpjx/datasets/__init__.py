"""Public-domain data, as distributed by statsmodels."""

from importlib import resources

import numpy as np


def _columns(name: str) -> np.ndarray:
    with resources.files(__name__).joinpath(name).open() as file:
        return np.loadtxt(file, str, delimiter=",", skiprows=1, unpack=True)


def nile() -> tuple[np.ndarray, np.ndarray]:
    """The years 1871 to 1970, and the Nile's flow at Aswan in 10⁸ m³.

    Source: G. W. Cobb, The problem of the Nile, Biometrika 65 (1978).
    """
    year, flow = _columns("nile.csv")
    return year.astype(int), flow.astype(float)


def co2() -> tuple[np.ndarray, np.ndarray]:
    """Weekly dates from 1958 to 2001, and CO₂ at Mauna Loa in ppm, with NaN for missing weeks.

    Source: C. D. Keeling and T. P. Whorf (2004), Carbon Dioxide Information Analysis Center.
    """
    date, ppm = _columns("co2.csv")
    return date.astype("datetime64[D]"), np.where(ppm == "", "nan", ppm).astype(float)
