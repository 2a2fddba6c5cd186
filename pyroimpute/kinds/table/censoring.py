"""Cells such as <1.2, which say only on which side of a limit the value lies."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from pyroimpute.kinds.table.column import Column, ColumnData
from pyroimpute.kinds.table.scale import normal_scores

MARK = re.compile(r"\s*(<=|>=|[<>≤≥])\s*(?=\S*\d)")
MOST_REGRESSORS = 10
POWERS = (0.0, 0.5, 1.0)
NEWTON_STEPS = 30


class Censored(NamedTuple):
    """A column's cells without their marks, and what those say."""

    cells: np.ndarray
    sides: np.ndarray  # -1 is below its limit, 1 above, and 0 is exact
    strict: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray) -> "Censored | None":
        joined = "".join(cells)
        if not any(mark in joined for mark in "<>≤≥"):
            return None
        found = [MARK.match(cell) for cell in cells]
        marks = np.array([each[1] if each else "" for each in found])
        bare = [
            cell[each.end() :] if each else cell for cell, each in zip(cells, found, strict=True)
        ]
        sides = 1 * np.isin(marks, (">", ">=", "≥")) - np.isin(marks, ("<", "<=", "≤"))
        return (
            cls(np.array(bare, object), sides, np.isin(marks, ("<", ">"))) if sides.any() else None
        )

    def limits(self, numbers: np.ndarray, step: float) -> np.ndarray:
        """(2, cells): the least and the greatest value of each, and NaN if it is exact."""
        apart = self.strict * (1e-3 * step or 1e-9 * np.abs(numbers) + 1e-300)
        low = np.where(self.sides > 0, numbers + apart, -np.inf)
        high = np.where(self.sides < 0, numbers - apart, np.inf)
        return np.where(self.sides == 0, np.nan, [low, high])


def with_censored_drawn(columns: Sequence[ColumnData]) -> list[np.ndarray]:
    """Each column's numbers, with a draw in every censored cell, for a model to learn from."""
    numbers = [each.numbers for each in columns]
    censored = [k for k, each in enumerate(columns) if each.limits is not None]
    regressors = [_regressors(each.column, each.numbers) for each in columns] if censored else []
    own: Any
    for place in censored:  # until it is drawn, a cell is taken to be at its limit
        own = columns[place]
        at_limit = np.where(np.isneginf(own.limits[0]), *own.limits[::-1])
        regressors[place] = _regressors(own.column, np.fmin(own.numbers, at_limit))
    for place in censored * min(2, len(censored)):
        own = columns[place]
        others = [each for k, group in enumerate(regressors) if k != place for each in group]
        random = np.random.default_rng(place)
        numbers[place] = _uncensored(own.numbers, own.limits, own.column.scale.step, others, random)
        if (decimals := own.column.scale.decimals) is not None:
            numbers[place] = np.where(own.holes, numbers[place].round(decimals), own.numbers)
        regressors[place] = _regressors(own.column, numbers[place])
    return numbers


def _regressors(column: Column, numbers: np.ndarray) -> list[np.ndarray]:
    seen = ~np.isnan(numbers)
    if column.levels:
        commonest = np.argsort(column.counts)[-MOST_REGRESSORS:]
        return [np.where(seen, numbers == level, np.nan) for level in commonest]
    scores = numbers.copy()
    scores[seen] = normal_scores(numbers[seen])
    return [scores]


def _uncensored(
    values: np.ndarray,
    limits: np.ndarray,
    step: float,
    regressors: Sequence[np.ndarray],
    random: np.random.Generator,
) -> np.ndarray:
    """The column with a draw in each censored cell, from a censored regression (Tobin, 1958).

    The data cannot show the shape of a tail that it never sees. It is taken as normal in the
    values, their roots or their logarithms, whichever is the likeliest.
    """
    sides = 1 * np.isfinite(limits[0]) - np.isfinite(limits[1])
    rows = ~np.isnan(values) | (sides != 0)
    sides = sides[rows]
    edges = np.where(sides > 0, limits[0, rows], limits[1, rows])
    if step:  # a value that rounds to the first legal one beyond the limit is beyond it
        origin = values[~np.isnan(values)][0]
        edges = origin + sides * (np.ceil(sides * (edges - origin) / step - 1e-6) - 0.5) * step
    shown = np.where(sides == 0, values[rows], edges)
    design = _design(shown, [each[rows] for each in regressors])
    fits = {}
    for power in POWERS if shown.min() > 0 else POWERS[-1:]:
        bent = shown**power if power else np.log(shown)
        unit = bent.std() + 1e-300
        likelihood, means, spread = _tobit((bent - bent.mean()) / unit, sides, design)
        slopes = (power or 1) * shown[sides == 0] ** (power - 1) / unit
        fits[likelihood + np.log(slopes).sum()] = (
            power,
            bent,
            bent.mean() + unit * means,
            unit * spread,
        )
    power, bent, means, spread = fits[max(fits)]
    side, means, bent = sides[sides != 0], means[sides != 0], bent[sides != 0]
    beyond = ndtr(side * (means - bent) / spread)
    floor = ndtr(-means / spread) * (side < 0) * (power > 0 and shown.min() >= 0)
    shares = (random.permutation(len(side)) + 0.5) / len(side)
    drawn = means - side * spread * ndtri(
        (floor + shares * (beyond - floor)).clip(1e-15, 1 - 1e-15)
    )
    drawn = np.sign(drawn) * np.abs(drawn) ** (1 / power) if power else np.exp(drawn)
    edge = shown[sides != 0] + side * step / 2
    drawn = np.where(side > 0, np.maximum(drawn, edge), np.minimum(drawn, edge))
    result = values.copy()
    result[np.flatnonzero(rows)[sides != 0]] = (
        edge + np.round((drawn - edge) / step) * step if step else drawn
    )
    return result


def _design(target: np.ndarray, regressors: Sequence[np.ndarray]) -> np.ndarray:
    """(rows, terms): a constant, and the regressors that plainly matter, with means in holes."""
    ranks = target.argsort().argsort() / len(target) - 0.5
    standard = []
    for own in regressors:
        if (seen := ~np.isnan(own)).any() and (spread := own[seen].std()):
            standard.append(np.where(seen, own - own[seen].mean(), 0) / spread)
    values = np.unique(target, return_inverse=True)[1]
    ranks = (np.bincount(values, ranks) / np.bincount(values))[values]
    scores = np.array([abs(each @ ranks) / (np.linalg.norm(ranks) + 1e-300) for each in standard])
    best = [
        k for k in (-scores).argsort()[: min(MOST_REGRESSORS, len(target) // 20)] if scores[k] > 2
    ]
    return np.column_stack([np.ones(len(target)), *(standard[k] for k in best)])


def _tobit(
    shown: np.ndarray, sides: np.ndarray, design: np.ndarray
) -> tuple[float, np.ndarray, float]:
    """The log likelihood, each row's mean, and the spread. Over the spread, the fit is concave."""
    terms = np.column_stack([design, -shown])
    exact = sides == 0
    weights = np.r_[np.zeros(design.shape[1]), 1.0]
    ridge = np.diag(np.r_[1e-3, np.full(design.shape[1] - 1, 0.1), 1e-3])
    for _ in range(NEWTON_STEPS):
        points = terms @ weights
        hazards = np.exp(-(points**2) / 2 - log_ndtr(sides * points)) / np.sqrt(2 * np.pi)
        gradient = np.where(exact, -points, sides * hazards) @ terms - ridge @ weights
        bends = np.where(exact, 1, hazards * (hazards + sides * points))
        curvature = (terms.T * bends) @ terms + ridge
        gradient[-1] += exact.sum() / weights[-1]
        curvature[-1, -1] += exact.sum() / weights[-1] ** 2
        move = np.linalg.solve(curvature, gradient)
        weights += move * min(1, 0.5 * weights[-1] / (abs(move[-1]) + 1e-300))
        if np.abs(move).max() < 1e-6:
            break
    points = terms @ weights
    likelihood = np.where(
        exact, np.log(weights[-1] / np.sqrt(2 * np.pi)) - points**2 / 2, log_ndtr(sides * points)
    )
    return float(likelihood.sum()), design @ weights[:-1] / weights[-1], 1 / weights[-1]
