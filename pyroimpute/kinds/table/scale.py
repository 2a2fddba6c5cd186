"""A column's numbers as scores near a standard normal, and scores back as legal numbers."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta
from scipy.special import ndtr as normal_share
from scipy.special import ndtri as normal_score

RANK_SHARES = (0.3, 0.5, 0.7, 0.85, 1.0)
MAX_MODES = 3
MODE_SPACING = 8.0  # in a mode's standard deviations
SHORE_VALUES = 5  # whose range says how far draws may reach into a gap
WIDE_GAP = 0.3  # standard deviations
TAIL = 0.4  # standard deviations that draws may reach beyond the observed range, or more if few
MAX_KNOTS = 40
MAX_CLOSED = 20  # with this few distinct values, all of them common, no others are drawn
ATOM_SHARE = 0.01
ATOM_COUNT = 5
CAP_SHARE = 0.05  # a lowest or highest value that is this common is a bound
SPIKE_SHARE = 0.1
MAX_DECIMALS = 8
FAR = 50.0  # a score beyond every column's range
SLIVER = 0.01  # of the gap beside a common value, which is left for the values in that gap


@dataclass(frozen=True)
class NumberScale:
    """A rising broken line through (`knots`, `scores`), and the values that may be drawn."""

    knots: Annotated[tuple[float, ...], Meta(max_length=1000)]
    scores: Annotated[tuple[float, ...], Meta(max_length=1000)]
    decimals: int | None  # None where values have all their digits
    step: float  # legal values are `origin` plus a multiple of this, unless it is 0
    origin: float
    atoms: tuple[float, ...]  # values common enough to have a probability of their own
    edges: tuple[float | None, ...]  # the two ends of each atom's interval; None is unbounded
    low: float | None  # the outermost legal values; None is unbounded
    high: float | None

    @cached_property
    def atom_intervals(self) -> np.ndarray:
        intervals = np.array(self.edges, float).reshape(-1, 2)
        return np.where(np.isnan(intervals), [-np.inf, np.inf], intervals)

    @property
    def is_closed(self) -> bool:
        """Whether the atoms are all that can be drawn."""
        joined = len(self.atoms) > 1 and self.edges[1:-1:2] == self.edges[2::2]
        return joined and self.edges[0] is self.edges[-1] is None

    @property
    def is_discrete(self) -> bool:
        return self.is_closed or self.decimals == 0

    @property
    def bounds(self) -> tuple[float, float]:
        open_low, open_high = (self.edges and self.edges[end] is None for end in (0, -1))
        low = self.atoms[0] if open_low else self.low
        high = self.atoms[-1] if open_high else self.high
        return -math.inf if low is None else low, math.inf if high is None else high

    def score_line(self) -> tuple[np.ndarray, np.ndarray]:
        """Values and their scores, with a point beyond each end that sets the tail's slope."""
        knots = np.array(self.knots)
        scores = np.array(self.scores)
        # A skewed column's long tail is cut to the mean slope, so that no draw is wild.
        slopes = np.maximum(
            np.diff(scores)[[0, -1]] / np.diff(knots)[[0, -1]], np.ptp(scores) / np.ptp(knots)
        )
        reach = np.array([-FAR, FAR]) - scores[[0, -1]]
        first, last = knots[[0, -1]] + reach / slopes
        return np.r_[first, knots, last], np.r_[-FAR, scores, FAR]

    def edge_line(self) -> tuple[np.ndarray, np.ndarray]:
        """The line by which scores are drawn as values. It gives each atom its whole interval."""
        knots, scores = self.score_line()
        intervals = self.atom_intervals
        own = np.array(self.atoms)[:, None] + [-self.step / 2, self.step / 2]
        if not self.is_closed:
            intervals = (1 - SLIVER) * intervals + SLIVER * own
        outside = ~((knots[:, None] >= intervals[:, 0]) & (knots[:, None] <= intervals[:, 1])).any(
            1
        )
        values = np.r_[knots[outside], own.ravel()]
        scores = np.r_[scores[outside], np.interp(intervals.ravel(), knots, scores)]
        order = np.lexsort((values, scores))
        values = np.maximum.accumulate(values[order])
        scores = scores[order]
        # Level ends, so that an atom's interval cannot pass ±FAR.
        spare = np.ptp(values) + np.abs(values).max()
        return np.r_[values[0] - spare, values, values[-1] + spare], np.r_[
            -FAR - 1e-3, scores, FAR + 1e-3
        ]

    def score_bounds(self) -> np.ndarray:
        """The scores between which draws stay."""
        values, scores = self.edge_line()
        bounds = np.add(self.bounds, [-self.step / 2, self.step / 2])
        at_atom = [bound in self.atoms for bound in self.bounds]
        return np.where(at_atom, [-FAR, FAR], np.interp(bounds, values, scores))


def fit_scale(
    values: np.ndarray,
    low: float | None = None,
    high: float | None = None,
    single: bool = False,
    may_close: bool = True,
) -> NumberScale:
    """For at least two distinct finite values. `single` says that they were held as float32."""
    distinct, counts = np.unique(values, return_counts=True)
    decimals, step = grid_of(distinct, single)
    if decimals is not None:
        distinct, merged = np.unique(distinct.round(decimals), return_inverse=True)
        counts = np.bincount(merged, counts)
    below = np.r_[0, counts.cumsum()]
    natural_low, natural_high = _natural_bounds(distinct, counts, step)
    low = natural_low if low is None else low
    high = natural_high if high is None else high
    if step:  # the outermost legal values
        spare = np.floor(np.array([distinct[0] - low, high - distinct[-1]]) / step + 1e-6) * step
        low = distinct[0] - spare[0]
        high = distinct[-1] + spare[1]
        low, high = np.round([low, high], decimals or 0)
    atoms, edges = _atoms(distinct, counts, step, low, high, may_close)
    ranks = np.linspace(-1, 1, min(MAX_KNOTS, 2 + int(len(values) ** 0.5)))
    shares = normal_share(ranks * normal_score(1 - 0.5 / len(values)))
    quantiles = distinct[np.searchsorted(below[1:], shares * len(values))]
    curve = _Curve(distinct, counts)
    # Half a step beyond a bound rounds to it, and gives it its fair share of draws.
    margin = 0.499 * step
    gaps = np.flatnonzero(np.diff(curve(distinct)) > WIDE_GAP + 10 / len(values))
    inner_gaps = gaps[np.abs(below[gaps + 1] / len(values) - 0.5) < 0.45]
    tails = curve.tails().clip(low - margin, high + margin)
    shores = distinct[np.r_[0, gaps, gaps + 1, -1]]
    knots = np.unique(np.r_[tails, shores, quantiles, atoms, edges[np.isfinite(edges)]])
    passed = sum(below[np.searchsorted(distinct, knots, side)] for side in ("left", "right")) / 2
    smooth = curve(knots)
    ranked = normal_score((passed + 0.5) / (len(values) + 1))
    ranked += smooth - curve(knots.clip(distinct[0], distinct[-1]))  # ranks say nothing of tails
    # The networks can learn a smooth shape and several modes, but not a spike.
    spike = counts.max() > SPIKE_SHARE * len(values)
    scores = _blend(smooth, ranked, (0.015 if spike else 0.2) + 0.5 / len(values) ** 0.5)
    modes = np.split(np.repeat(distinct, counts.astype(int)), below[inner_gaps + 1].astype(int))
    if (
        1 < len(modes) <= MAX_MODES
        and not spike
        and all(len(np.unique(mode)) > MAX_CLOSED for mode in modes)
    ):
        knots, scores = _by_mode(modes, tails)
    for gap in inner_gaps:
        knots, scores = _with_gap_closed(knots, scores, distinct, gap, step)
    return NumberScale(
        tuple(knots.tolist()),
        tuple((scores + 1e-4 * np.arange(len(knots))).tolist()),  # apart in single precision too
        decimals,
        step,
        float(distinct[np.searchsorted(below[1:], len(values) / 2)]),
        tuple(atoms.tolist()),
        tuple(map(_finite, edges.tolist())),
        _finite(low),
        _finite(high),
    )


def normal_scores(values: np.ndarray) -> np.ndarray:
    """By rank alone."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return normal_score((counts.cumsum() - counts / 2) / len(values))[places]


def _finite(bound: float) -> float | None:
    return float(bound) if math.isfinite(bound) else None


def _by_mode(modes: list[np.ndarray], tails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots and scores that make each mode a Gaussian, with its own tail and a little room between.

    On one scale for all, far modes would be too narrow to draw well. By ranks they would merge.
    """
    levels = np.linspace(-1, 1, MAX_KNOTS // len(modes))
    knots = []
    scores = []
    for number, mode in enumerate(modes):
        shares = normal_share(levels * normal_score(1 - 0.5 / len(mode)))
        own = np.unique(np.r_[mode[0], mode[(shares * len(mode)).astype(int)], mode[-1]])
        passed = sum(np.searchsorted(mode, own, side) for side in ("left", "right")) / 2
        knots.append(own)
        scores.append(normal_score((passed + 0.5) / (len(mode) + 1)) + MODE_SPACING * number)
    low = max(tails[0], modes[0][0] - modes[0].std())
    high = min(tails[-1], modes[-1][-1] + modes[-1].std())
    ends = scores[0][0] - 1, scores[-1][-1] + 1
    line = np.r_[low, *knots, high], np.r_[ends[0], *scores, ends[1]]
    every = np.unique(line[0])
    usual = np.interp(np.concatenate(modes), *line)
    return every, (np.interp(every, *line) - usual.mean()) / usual.std()


def _with_gap_closed(
    knots: np.ndarray, scores: np.ndarray, distinct: np.ndarray, gap: int, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Nearly all the scores of a gap between modes go to its shores, so few draws fall in it."""
    shores = distinct[gap : gap + 2]
    nearby = distinct[np.clip([gap - SHORE_VALUES, gap + 1 + SHORE_VALUES], 0, len(distinct) - 1)]
    spared = max(step / 2, np.ptp(shores) / 100)  # as beside an atom
    reach = np.minimum(np.abs(nearby - shores), np.ptp(shores) / 10).clip(min=spared)
    if reach.sum() >= np.ptp(shores):
        return knots, scores
    heights = np.interp(shores, knots, scores)
    middle = heights.mean() + SLIVER * np.ptp(heights) * np.array([-0.5, 0.5])
    before = knots <= shores[0]
    after = knots >= shores[1]
    inner = shores + reach * [1, -1]
    return np.r_[knots[before], inner, knots[after]], np.r_[scores[before], middle, scores[after]]


def _blend(smooth: np.ndarray, ranked: np.ndarray, slack: float) -> np.ndarray:
    """The smooth curve keeps formulas between columns, and ranks make spikes normal.

    This takes as little of the ranks as leaves the scores' distribution within `slack` of normal.
    """
    for share in RANK_SHARES:
        scores = (1 - share) * smooth + share * ranked
        if np.abs(normal_share(scores) - normal_share(ranked)).max() < slack:
            break
    return scores


def grid_of(distinct: np.ndarray, single: bool = False) -> tuple[int | None, float]:
    """The decimals that the values have, and the step between possible ones."""
    tolerance, digits = (1.2e-7, 1e7) if single else (1e-14, 1e13)
    largest = np.abs(distinct).max()
    for decimals in range(MAX_DECIMALS + 1):
        if largest * 10**decimals > (digits if decimals else 2.0**62):
            break
        if all(
            (np.abs(some.round(decimals) - some) <= tolerance * np.abs(some)).all()
            for some in (distinct[:: 1 + len(distinct) // 50], distinct)
        ):
            units = (distinct * 10**decimals).round().astype(np.int64)
            # A common factor among a few values may be chance.
            factor = np.gcd.reduce(np.diff(units)) if len(distinct) >= 8 else 1
            return decimals, max(1, int(factor)) / 10**decimals
    return None, 0.0


def _natural_bounds(distinct: np.ndarray, counts: np.ndarray, step: float) -> tuple[float, float]:
    """Signs are kept, proportions and percentages stay so, and a crowded extreme is a cap."""
    least, most = distinct[[0, -1]]
    low = -math.inf
    high = math.inf
    if least >= 0:
        low = min(least, step / 1000 or least / 1e6)  # 0 only if the column has it
        high = most if most == 100 else 1.0 if 0.5 < most <= 1 else high
    elif most <= 0:
        high = max(most, -step / 1000 or most / 1e6)
    crowded = counts[[0, -1]] >= max(ATOM_COUNT, CAP_SHARE * counts.sum())
    return least if crowded[0] else low, most if crowded[1] else high


def _atoms(
    distinct: np.ndarray, counts: np.ndarray, step: float, low: float, high: float, may_close: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Common values, and their intervals' ends. An interval takes in the gap to its neighbours."""
    total = counts.sum()
    closed = may_close and len(distinct) <= MAX_CLOSED and (counts == 1).sum() <= 0.03 * total
    common = closed | (counts >= max(ATOM_COUNT, ATOM_SHARE * total))
    gaps = np.diff(distinct)
    spared = np.minimum(gaps / 2, np.maximum(step / 2, gaps / 100))
    both = common[:-1] & common[1:]
    middles = distinct[:-1] + gaps / 2
    outer = step / 2 or spared.min()
    first = -math.inf if closed or distinct[0] <= low else distinct[0] - outer
    last = math.inf if closed or distinct[-1] >= high else distinct[-1] + outer
    starts = np.r_[first, np.where(both, middles, distinct[:-1] + spared)]
    ends = np.r_[np.where(both, middles, distinct[1:] - spared), last]
    return distinct[common], np.column_stack([starts, ends])[common].ravel()


class _Curve:
    """The identity, a root or a logarithm, whichever makes the values most nearly normal."""

    def __init__(self, distinct: np.ndarray, counts: np.ndarray) -> None:
        self.distinct = distinct
        self.count = counts.sum()
        thinned = slice(None, None, 1 + len(distinct) // 200)
        ranks = normal_score(((counts.cumsum() - counts / 2) / counts.sum())[thinned])
        values = distinct[thinned]
        weights = np.add.reduceat(counts, np.arange(len(counts))[thinned])
        # Outliers must not set the unit.
        if len(values) > MAX_CLOSED:
            values = values.clip(values[1], values[-2])
        # Dividing by the unit first keeps the arithmetic in range, whatever the magnitude.
        self.unit = np.ptp(values)
        self.shift = 0.0 if distinct[0] > 0 else distinct[1 + len(distinct) // 20] / self.unit
        fits = {}
        for self.power in (0.0, 0.5, 1.0) if distinct[0] >= 0 and len(distinct) > 2 else (1.0,):
            bent = self._bend(values)
            centre = np.average(bent, weights=weights)
            (own, shared), (_, other) = np.cov(bent - centre, ranks, aweights=weights, bias=True)
            fits[shared / math.sqrt(own * other)] = self.power, centre, math.sqrt(own)
        self.power, self.centre, self.spread = fits[max(fits)]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        standard = (self._bend(values) - self.centre) / self.spread
        beyond = np.maximum(np.abs(standard) - 4, 0)
        return standard + np.sign(standard) * (np.log1p(np.log1p(beyond)) - beyond)

    def tails(self) -> np.ndarray:
        """Knots beyond the observed range, which they at most double on either side."""
        least, most = self._bend(self.distinct[[0, -1]])
        reach = self.spread * (TAIL + 10 / (10 + self.count)) * np.array([0.5, 1])
        bent = np.r_[least - reach, most + reach]
        if self.power < 1:
            bent = (
                np.maximum(bent, 1e-3 * least) ** 2 if self.power else np.exp(bent)
            ) - self.shift
        span = np.ptp(self.distinct)
        return (bent * self.unit).clip(self.distinct[0] - span, self.distinct[-1] + span)

    def _bend(self, values: np.ndarray) -> np.ndarray:
        if self.power == 1:
            return values / self.unit
        positive = np.maximum(values / self.unit + self.shift, 1e-300)
        return np.sqrt(positive) if self.power else np.log(positive)
