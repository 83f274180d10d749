"""Fit a smoothing spline to the Nile's yearly flow, print its summary and save a plot."""

import argparse
from pathlib import Path

import gpjx
from gpjx.core.optional import need
from gpjx.plotting.choose import FIGURE_INCHES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m gpjx", description=__doc__)
    parser.add_argument("--plot", type=Path, default="gpjx-demo.png", help="where to save the plot")
    path = parser.parse_args().plot

    posterior = gpjx.GP().fit(*gpjx.datasets.nile())
    print(posterior.summary())
    lower, upper = posterior.predict(1975).interval(0.95)
    print(f"\nThe 95% interval for the curve in 1975 is {lower[0]:.0f} to {upper[0]:.0f}.")
    try:
        figure = need("matplotlib.figure", "plot").Figure(FIGURE_INCHES, layout="constrained")
    except ImportError as error:
        print(f"No plot was saved. {error}")
        return
    gpjx.plot(posterior, figure.subplots()).set(xlabel="year", ylabel="flow of the Nile (10⁸ m³)")
    figure.savefig(path, dpi=150)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
