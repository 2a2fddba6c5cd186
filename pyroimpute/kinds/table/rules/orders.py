"""Finding columns that are never below others, and running totals."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtr

from pyroimpute.kinds.table.rules.evidence import Sample, beyond_chance, typos
from pyroimpute.kinds.table.rules.parser import Parsed, quoted
from pyroimpute.kinds.table.rules.pursuit import fullest
from pyroimpute.kinds.table.rules.rule import Rule, RunningTotal
from pyroimpute.kinds.table.rules.variables import Variable
from pyroimpute.kinds.table.scale import normal_scores

LOWER, UPPER = (
    re.compile(rf"(?<![a-z])(?:{words})(?![a-z])", re.IGNORECASE)
    for words in (
        "t?min|minimum|low|lower|lowest|start|begin|first|from",
        "t?max|maximum|high|higher|highest|upper|end|stop|finish|last|to",
    )
)
CLOSE = 0.3  # of the columns' own spread: a difference this steady is modelled by itself
MOST_PAIRS = 600
SIMULATED_ROWS = 4000


def is_close(later: np.ndarray, earlier: np.ndarray) -> bool:
    spreads = [np.ptp(np.quantile(each, [0.1, 0.9])) for each in (later - earlier, later, earlier)]
    return bool(spreads[0] < CLOSE * min(spreads[1:]))


def found_orders(sample: Sample, equations: Sequence[Parsed]) -> Iterator[Rule]:
    """The closest pairs go first, so that none is kept that follows from others."""
    variables = [each for each in sample.variables.values() if each.column.scale and each.count > 2]
    names = [each.name for each in variables]
    pairs = _pairs(variables, sample.matrix(names))[:MOST_PAIRS]
    above = {name: {name} for name in names}  # those known to be at least it

    def join(upper: str, lower: str) -> None:
        for own in above.values():
            own |= above[upper] if lower in own else set()

    for each in equations:  # a total says more of its parts than that it is not below them
        for name in each.names if each.result in above else ():
            if name in above and each.result:
                join(each.result, name)
    candidates = [
        (variables[a], variables[b], whole)
        for a, b in pairs
        for whole in [sample.whole(names[a], names[b])]
        if _is_expected(variables[a], variables[b]) or _comes_near(whole[0] - whole[1])
    ]
    close = [is_close(*whole) for *_, whole in candidates]
    for (upper, lower, whole), own_close in zip(candidates, close, strict=True):
        if upper.name in above[lower.name] or lower.name in above[upper.name]:
            continue
        rows, broken = whole.shape[1], int((whole[0] < whole[1]).sum())
        expected = _is_expected(upper, lower)
        if not expected and any({upper.name, lower.name} <= set(each.names) for each in equations):
            continue
        chance = _shuffled(*whole) if expected else _if_unbounded(whole[0], whole[1], own_close)
        tried = sum(close) if own_close else 1 if expected else len(pairs)
        # Slips land anywhere. Values just past the bound say that there is none.
        gaps = whole[0] - whole[1]
        near = ((gaps < 0) & (gaps > -np.quantile(gaps, 0.25) / 2)).sum()
        if (
            broken <= typos(rows, 0.02 if expected or own_close else 0.005)
            and near <= broken / 2 + expected
            and beyond_chance(rows, broken, chance, tried)
        ):
            join(upper.name, lower.name)
            ties = (gaps == 0).any() or not upper.step or np.quantile(gaps, 0.1) > 3 * upper.step
            yield Rule(text=f"{quoted(upper.name)} {'>=' if ties else '>'} {quoted(lower.name)}")


def _is_expected(upper: Variable, lower: Variable) -> bool:
    named = UPPER.search(upper.name) and LOWER.search(lower.name)
    return bool(named) or upper.column.form == "date"


def _comes_near(gaps: np.ndarray) -> bool:
    """Whether a Gaussian with their mean and spread would pass below zero a few times."""
    return bool(len(gaps) * ndtr(-gaps.mean() / (gaps.std() + 1e-300)) > 3)


def _pairs(variables: Sequence[Variable], values: np.ndarray) -> list[tuple[int, int]]:
    """Whose ranges overlap, though in a few rows the first is hardly ever below the second."""
    values = values[:, fullest(values, max(100, 20_000 // max(1, len(values))))]
    seen = ~np.isnan(values)
    rows = seen.astype(np.float32) @ seen.T.astype(np.float32)
    below, shuffled = np.zeros((2, *rows.shape), np.int16)
    for row, other in zip(values.T, np.roll(values.T, 37, 0), strict=True):
        below += row[:, None] < row
        shuffled += row[:, None] < other
    forms = np.array([each.column.form for each in variables])
    likely = (below <= 0.04 * rows + 0.5) & (shuffled > below + 2) & (below < below.T)
    upper, lower = np.nonzero(likely & (forms[:, None] == forms) & (rows >= 8))
    means = np.where(seen, values, 0).sum(1) / seen.sum(1).clip(min=1)
    spreads = np.sqrt((np.where(seen, values - means[:, None], 0) ** 2).mean(1)) + 1e-300
    order = ((means[upper] - means[lower]) / (spreads[upper] + spreads[lower])).argsort()
    return list(zip(upper[order].tolist(), lower[order].tolist(), strict=True))


def _shuffled(upper: np.ndarray, lower: np.ndarray) -> float:
    return float(np.searchsorted(np.sort(lower), upper, "right").mean() / len(lower))


def _if_unbounded(upper: np.ndarray, lower: np.ndarray, close: bool) -> float:
    """The chance of the order in columns as much related, but only as Gaussians are."""
    scores = [normal_scores(each) for each in (upper, lower)]
    relation = np.clip(np.corrcoef(scores)[0, 1], -1, 1)
    # Few values hide some of a relation, and few rows may.
    blur = math.sqrt(min(1, scores[0].var() * scores[1].var()))
    relation = math.tanh(
        np.arctanh(np.clip(relation / blur, -0.999, 1 - 1e-9)) + len(upper) ** -0.5
    )
    first, other = np.random.default_rng(0).standard_normal((2, SIMULATED_ROWS))
    second = relation * first + math.sqrt(1 - relation**2) * other
    drawn = [
        np.sort(own)[(ndtr(each) * (len(own) - 1e-9)).astype(int)]
        for own, each in ((upper, first), (lower, second))
    ]
    chance = float((drawn[0] >= drawn[1]).mean()) + 20 / SIMULATED_ROWS
    gaps = np.clip(upper - lower, 0, np.quantile(upper - lower, 0.99))
    return min(chance, float(ndtr(gaps.mean() / gaps.std())) if close and gaps.std() else 1)


def found_running_totals(sample: Sample, series: np.ndarray) -> Iterator[RunningTotal]:
    """The rows are in order, and `series` numbers each one's."""
    variables = [each for each in sample.variables.values() if each.place is not None]
    names = [each.name for each in variables if each.column.scale]
    values = sample.matrix(names)
    joined = np.diff(series) == 0
    for name, own in zip(names, values, strict=True):
        text = f"{quoted(name)} {{}} previous({quoted(name)})"
        moves = np.where(joined, np.diff(own), np.nan)
        if found := _increment(moves, values[:, 1:], np.nanmax(np.abs(own))):
            sign, other = found[0], names[found[1]]
            text = f"{text.format('==')} {'+' if sign > 0 else '-'} {quoted(other)}"
            yield RunningTotal(text=text, column=name, sign=sign, increment=other)
            continue
        seen = ~np.isnan(own)
        moves = np.diff(own[seen])[np.diff(series[seen]) == 0]
        rows = int((moves != 0).sum())
        for sign, comparison in ((1, ">="), (-1, "<=")):
            broken = int((sign * moves < 0).sum())
            if broken <= typos(rows, 0.01) and beyond_chance(rows, broken, 0.8, len(names)):
                yield RunningTotal(text=text.format(comparison), column=name, sign=sign)


def _increment(moves: np.ndarray, others: np.ndarray, size: float) -> tuple[int, int] | None:
    """The sign and the place of a column that equals the moves."""
    some = np.flatnonzero(~np.isnan(moves))[:2000]
    moves, others = moves[some], others[:, some]
    for sign in (1, -1):
        equal = np.abs(moves - sign * others) <= 1e-10 * size
        shown = ~np.isnan(others)
        for place in np.flatnonzero(equal.sum(1) > 0.9 * shown.sum(1)).tolist():
            rows = int(shown[place].sum())
            chance = (
                np.unique(others[place, equal[place]].round(9), return_counts=True)[1].max() / rows
            )
            broken = rows - int(equal[place].sum())
            if broken <= typos(rows) and beyond_chance(rows, broken, chance**0.5, len(others) ** 2):
                return sign, place
    return None
