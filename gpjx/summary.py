"""Summaries as text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpjx import inputs
from gpjx.arrays import Array, host, is_traced
from gpjx.diagnostics import correlated_noise
from gpjx.fitting import standard_errors
from gpjx.kernels.base import Composite
from gpjx.kernels.splines import Wiener
from gpjx.starts import layout, parameters

Table = Sequence[Sequence[str]]

FEW = 30
"""Below this many observations, intervals at fitted parameters cover too little."""


class Report(str):
    """Text that shows as itself at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def _plain(text: str) -> str:
    """Keep a user's line breaks and terminal codes from acting."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def report(
    title: str, facts: Mapping[str, str], tables: Sequence[Table], notes: Sequence[str]
) -> Report:
    width = max(map(len, facts))
    blocks = ["\n".join(map(_plain, [title, *(f"  {k:<{width}}  {v}" for k, v in facts.items())]))]
    for table in (table for table in tables if len(table) > 1):
        table = [list(map(_plain, row)) for row in table]
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = (
            [c.rjust(w) if j > 0 else c.ljust(w) for j, (c, w) in enumerate(zip(row, widths))]
            for row in table
        )
        blocks.append("\n".join(("  " + "  ".join(cells)).rstrip() for cells in lines))
    blocks += ["\n".join(f"Note: {_plain(note)}" for note in notes)] * bool(notes)
    return Report("\n\n".join(blocks))


def counts(used: Array, missing: Array) -> str:
    return f"{int(used)}" + f" ({int(missing)} missing or of zero weight, left out)" * bool(missing)


def _row(name: str, *numbers: Array) -> list[str]:
    return [name, *(f"{float(number):.6g}" for number in numbers)]


def coefficient_table(
    names: Sequence[str], estimates: Array, errors: Array, distribution: Any
) -> Table:
    rows = map(_row, names, estimates, errors, *distribution.interval(0.95))
    return [["coefficient", "estimate", "std error", "2.5%", "97.5%"], *rows]


def _outline(kernel: Any) -> str:
    if not isinstance(kernel, Composite):
        return type(kernel).__name__ + "(order=2)" * (kernel._degree == 2)
    parts = [f"({_outline(k)})" if len(k.terms) > 1 else _outline(k) for k in kernel.parts]
    return (" + " if len(kernel.terms) > 1 else " * ").join(parts)


def _parameters(posterior: Any, notes: list[str]) -> Table:
    system, result = posterior._system, posterior.fit_result
    errors = standard_errors(system, result) if result else {}
    integrated = {}
    if hasattr(posterior, "gamma"):
        tau = system.kernel._amplitudes(lambda _: True)[0]
        integrated = {tau: posterior.tau_posterior, "sigma": posterior.sigma_posterior}
    leaves, names = dict(system.kernel._leaves()), np.array(posterior._data.schema.names)
    table, vague, limited = [["parameter", "estimate", "2.5%", "97.5%"]], [], []
    slices = layout(parameters(system))
    for name, values in parameters(system).items():
        for j, value in enumerate(np.ravel(values)):
            label = name
            if np.size(values) > 1:
                at, _, kind = name.rpartition(".")
                label += (
                    f"[{leaves[at and at + '.']._own(names)[j] if kind == 'lengthscale' else j}]"
                )
            if name in integrated:
                table.append(_row(label, value, *integrated[name].interval(0.95)))
            elif name not in errors:
                table.append([*_row(label, value), "held", ""])
            elif name in result.at_limit and (
                label == name or (result._pinned is not None and result._pinned[slices[name]][j])
            ):
                table.append([*_row(label, value), "-", ""])
                limited.append(label)
            elif errors[name][j] < 2.5:
                ends = value * np.exp(np.array([-1.96, 1.96]) * errors[name][j])
                table.append(_row(label, value, *np.sort(ends)))
            else:
                table.append([*_row(label, value), "-", ""])
                vague.append(label)
    if integrated:
        gamma, weights = host((posterior.gamma, posterior.gamma_weights))
        order = np.argsort(gamma)
        middles = np.cumsum(weights[order]) - weights[order] / 2
        table.append(_row("gamma", *np.interp([0.5, 0.025, 0.975], middles, gamma[order])))
        if len(gamma) > 2 and weights[order][[0, -1]].max() > 0.05 * weights.max():
            notes.append(
                "The posterior of gamma reaches an end of its grid, and so depends on that end."
            )
    limited = result.at_limit if result and result._pinned is None else limited
    if limited:
        notes.append(f"These ran to a limit of their range: {', '.join(limited)}.")
    if vague:
        notes.append(
            f"The data do not determine {', '.join(vague)}: the likelihood is nearly flat there."
        )
    return table


def _origins(posterior: Any, notes: list[str]) -> None:
    system, fields = posterior._system, posterior._data.schema.fields
    for name, field in zip(posterior._data.schema.names, fields):
        if field.kind in (inputs.DATE, inputs.INSTANT):
            notes.append(f"{name} counts days from its origin, {np.datetime64(field.offset, 'D')}.")
        elif field.offset:
            notes.append(f"The trend's origin is {name} = {field.offset}.")
    anchored = [t for t in system.process.terms if isinstance(t, Wiener) and t._origin is not None]
    if anchored:
        j = (anchored[0].columns or (0,))[0]
        origin, spacing = anchored[0]._origin, (system.corner - system.origin)[j]
        origin = fields[j].decode(np.round(origin, 2 - int(np.log10(spacing or 1.0))))
        notes.append(
            f"The coefficients are the trend that the process leaves from its origin, "
            f"{posterior._data.schema.names[j]} = {origin}. "
            "The curve does not depend on that origin."
        )


def summarise(posterior: Any) -> Report:
    if is_traced(posterior):
        raise TypeError("A summary needs concrete values. Call it outside jit.")
    data, system, result = posterior._data, posterior._system, posterior.fit_result
    facts = {
        "kernel": _outline(system.kernel),
        "trend": ("none", "constant", "linear", "quadratic")[system.degree + 1],
        "solver": system.solver,
        "observations": counts(system.count, np.isnan(host(data.rows.y)).sum()),
        "log marginal likelihood": f"{posterior.log_marginal_likelihood:.4f}",
        "edf": f"{posterior.edf:.2f} effective degrees of freedom",
    }
    notes: list[str] = []
    coefficients = posterior.coefficients
    tables = [
        _parameters(posterior, notes),
        coefficient_table(
            data.names(system.degree), coefficients.mean, coefficients.std, coefficients
        ),
    ]
    if result:
        facts["fit"] = result.message
        if result.free and system.count < FEW:
            notes.append(
                "With so few observations, intervals at the fitted parameters are too narrow. "
                "GP.marginalize integrates over tau and sigma instead."
            )
    estimated = hasattr(posterior, "gamma") or (result and "sigma" in result.free)
    if estimated and (found := correlated_noise(system)):
        notes.append(
            "The noise looks autocorrelated, so the curve chases it and its intervals are too "
            f"narrow. Add a Matern12 term for it: that gains {found.gain:.0f} nats on {found.rows} "
            f"rows, with a lengthscale of {found.lengthscale:.3g}. Then predict the curve with "
            "component=."
        )
    _origins(posterior, notes)
    return report(
        f"Gaussian process for {data.name} on {', '.join(data.schema.names)}", facts, tables, notes
    )
