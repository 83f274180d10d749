"""Find the maximum for some searches side by side: compare candidates, climb, keep the best."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from gpjx.fitting import lbfgs, starts
from gpjx.fitting.descent import descend
from gpjx.fitting.memory import Memory
from gpjx.fitting.objective import Loss, Scorer
from gpjx.fitting.plan import Optimizer
from gpjx.fitting.progress import Advance, silent
from gpjx.fitting.result import Optimum, Profile, conclude
from gpjx.fitting.runs import Point, Run, Start, Vector
from gpjx.fitting.search import Search
from gpjx.model.evidence import SINGULAR

NO_GRADIENT = (
    "The likelihood is finite, but its gradient is not, or else the log_prior is not. In a Custom "
    "function, jnp.sqrt(r2) has no gradient where s = t; write jnp.sqrt(r2 + 1e-30)."
)
CONVERGED_BONUS = 1e-4
"""In nats. Of two runs that end this close, the one that converged wins."""
FLAT_GRADIENT = 3e-5
"""Times √n, the gradient at which θ is a negligible share of a standard error from the top."""


def maximise(
    searches: Sequence[Search], advance: Advance = silent, warms_up: bool = False
) -> list[Optimum | str]:
    """The optimum of each search, or why it has none.

    The searches share their options, a structure, a size class and a pivot. With `warms_up`, a
    prediction is compiled too while the objective is.
    """
    options = searches[0].plan.options
    profile = searches[0].pivot is not None
    scorer = Scorer([search.frame for search in searches], profile, options.log_prior)

    def compile_the_rest() -> None:
        if options.optimizer is None and len(searches) == 1:
            Memory(1, scorer.size)
        if warms_up:
            searches[0].system.solver.warm_up(searches[0].system)

    scorer.compile_during(compile_the_rest)
    candidates = [starts.candidates(search) for search in searches]
    counts = [len(points) for points in candidates]
    scores = scorer(np.vstack(candidates), np.repeat(range(len(searches)), counts))
    own_rows = [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(counts)])]
    chosen = [
        starts.choose(search, points, scores.value[rows])
        for search, points, rows in zip(searches, candidates, own_rows)
    ]

    def report(loss: float) -> None:
        advance(1, f"log-likelihood {-loss:.3f}")

    race = _Race(scorer, chosen)
    if options.optimizer is None:
        runs = lbfgs.minimise(race.evaluate, race.starts, race.series.tolist(), report)
    else:
        runs = race.descend_each(options.optimizer, searches, report)

    unclaimed = iter(runs)
    outcomes: list[Optimum | str] = []
    for search, own_starts, rows in zip(searches, chosen, own_rows):
        best = min(itertools.islice(unclaimed, len(own_starts)), key=_rank)
        if math.isfinite(best.loss):
            outcomes.append(_if_accurate(search, conclude(search, best)))
        else:
            has_value = np.isfinite(scores.log_likelihood[rows]).any()
            outcomes.append(NO_GRADIENT if has_value else SINGULAR)
    return outcomes


def _if_accurate(search: Search, optimum: Optimum) -> Optimum | str:
    """The optimum, or the solver's reason for refusing it."""
    try:
        search.system.solver.check(search.system.with_values(optimum.values))
    except ValueError as error:
        return str(error)
    return optimum


def _rank(run: Run[Profile]) -> float:
    return run.loss - CONVERGED_BONUS if run.is_converged else run.loss


class _Race:
    """The runs of all the series in one list, and the loss that they go down."""

    def __init__(self, scorer: Scorer, starts_by_series: Sequence[Sequence[Start]]) -> None:
        self.scorer = scorer
        self.starts = list(itertools.chain(*starts_by_series))
        self.series = np.repeat(range(len(starts_by_series)), [*map(len, starts_by_series)])
        self.may_move = np.less(
            [start.low for start in self.starts], [start.high for start in self.starts]
        )

    def evaluate(self, runs: Sequence[int], xs: Sequence[Vector]) -> list[Point[Profile]]:
        rows = np.array(runs)
        scores = self.scorer(np.array(xs), self.series[rows], wants_gradient=True)
        gradients = np.where(self.may_move[rows], -scores.gradient, 0.0).tolist()
        profiles = map(Profile, scores.log_likelihood, scores.scale)
        return list(map(Point, xs, (-scores.value).tolist(), map(tuple, gradients), profiles))

    def descend_each(
        self, optimizer: Optimizer, searches: Sequence[Search], report: Callable[[float], None]
    ) -> list[Run[Profile]]:
        """Run the user's optimiser from each start in turn."""
        loss = Loss(self.scorer.profile, self.scorer.log_prior)
        descents = []
        for start, series in zip(self.starts, self.series):
            flat = FLAT_GRADIENT * math.sqrt(searches[series].system.count)
            descents.append(
                descend(optimizer, loss, self.scorer.frame(series), start, flat, report)
            )
        points = self.evaluate(range(len(descents)), [descent.x for descent in descents])
        return [
            Run(point, each.history, each.is_converged) for point, each in zip(points, descents)
        ]
