"""A column's numbers as scores near a standard normal, and scores back as legal numbers."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

RANK_SHARES = (0.3, 0.5, 0.7, 0.85, 1.0)
WIDE_GAP = 0.3  # standard deviations
TAIL = 0.4  # standard deviations that draws may reach beyond the observed range, or more if few
MAX_KNOTS = 40
MAX_CLOSED = 20  # with this few distinct values, all of them common, no others are drawn
ATOM_SHARE, ATOM_COUNT = 0.01, 5
CAP_SHARE = 0.05  # a lowest or highest value that is this common is a bound
SPIKE_SHARE = 0.1
MAX_DECIMALS = 8

normal_score = np.vectorize(NormalDist().inv_cdf, otypes=[float])
normal_share = np.vectorize(NormalDist().cdf, otypes=[float])


@dataclass(frozen=True)
class NumberScale:
    """A rising broken line through (`knots`, `scores`). Draws stay between its ends."""

    knots: tuple[float, ...]
    scores: tuple[float, ...]
    decimals: int | None  # None where values have all their digits
    step: float  # legal values are `origin` plus a multiple of this, unless it is 0
    origin: float
    atoms: tuple[float, ...]  # values common enough to have a probability of their own
    edges: tuple[float | None, ...]  # the two ends of each atom's interval; None is unbounded

    @cached_property
    def atom_intervals(self) -> np.ndarray:
        intervals = np.array(self.edges, float).reshape(-1, 2)
        return np.where(np.isnan(intervals), [-np.inf, np.inf], intervals)

    def score(self, values: np.ndarray) -> np.ndarray:
        inside = values.clip(self.knots[0], self.knots[-1])
        return np.interp(inside, self.knots, self.scores) + (values - inside) * self._mean_slope

    def log_slope(self, values: np.ndarray) -> np.ndarray:
        """What turns the likelihood of a score into a density in the column's own units."""
        slopes = np.diff(self.scores) / np.diff(self.knots)
        slopes = np.r_[self._mean_slope, slopes, self._mean_slope]
        at_atom = -math.log(self.step or 1)
        return np.where(
            self._atom_of(values) < 0, np.log(slopes)[np.searchsorted(self.knots, values)], at_atom
        )

    def drawn(self, scores: np.ndarray) -> np.ndarray:
        values = np.interp(scores, self.scores, self.knots)
        if not self.atoms:
            return self._legal(values)
        atom = self._atom_of(values)
        return np.where(atom < 0, self._legal(values), np.take(self.atoms, atom))

    def shares(self, values: np.ndarray) -> np.ndarray:
        """Values in units that single precision can average: 0 is the median."""
        return (values - self.origin) * self._mean_slope

    def mean(self, shares: np.ndarray) -> np.ndarray:
        """The legal value nearest to a mean of shares."""
        values = self._legal(shares.astype(float) / self._mean_slope + self.origin)
        closed = len(self.atoms) > 1 and self.edges[1:-1:2] == self.edges[2::2]
        if closed and self.edges[0] is self.edges[-1] is None:
            return np.take(self.atoms, self._atom_of(values))
        return values

    @property
    def _mean_slope(self) -> float:
        return (self.scores[-1] - self.scores[0]) / (self.knots[-1] - self.knots[0])

    def _atom_of(self, values: np.ndarray) -> np.ndarray:
        passed = np.searchsorted(self.atom_intervals.ravel(), values)
        return np.where(passed & 1, passed >> 1, -1)

    def _legal(self, values: np.ndarray) -> np.ndarray:
        if not self.step:
            return values.clip(self.knots[0], self.knots[-1])
        low, high = (np.array(self.knots)[[0, -1]] - self.origin) / self.step
        steps = ((values - self.origin) / self.step).round().clip(math.ceil(low), math.floor(high))
        return (self.origin + steps * self.step).round(self.decimals or 0) + 0.0  # no -0.0


def fit_scale(
    values: np.ndarray, low: float | None = None, high: float | None = None, single: bool = False
) -> NumberScale:
    """For at least two distinct finite values. `single` says that they were held as float32."""
    distinct, counts = np.unique(values, return_counts=True)
    decimals, step = grid_of(distinct, single)
    if decimals is not None:
        distinct, merged = np.unique(distinct.round(decimals), return_inverse=True)
        counts = np.bincount(merged, counts)
    below = np.r_[0, counts.cumsum()]
    natural_low, natural_high = _natural_bounds(distinct, counts, step)
    low, high = natural_low if low is None else low, natural_high if high is None else high
    if step:  # the outermost legal values
        spare = np.floor(np.array([distinct[0] - low, high - distinct[-1]]) / step + 1e-6) * step
        low, high = distinct[0] - spare[0], distinct[-1] + spare[1]
    atoms, edges = _atoms(distinct, counts, step, low, high)
    ranks = np.linspace(-1, 1, min(MAX_KNOTS, 2 + int(len(values) ** 0.5)))
    shares = normal_share(ranks * normal_score(1 - 0.5 / len(values)))
    quantiles = distinct[np.searchsorted(below[1:], shares * len(values))]
    curve = _Curve(distinct, counts)
    # Half a step beyond a bound rounds to it, and gives it its fair share of draws.
    margin = 0.499 * step
    tails = curve.tails().clip(low - margin, high + margin)
    gaps = np.flatnonzero(np.diff(curve(distinct)) > WIDE_GAP + 10 / len(values))
    shores = distinct[np.r_[0, gaps, gaps + 1, -1]]
    knots = np.unique(np.r_[tails, shores, quantiles, atoms, edges[np.isfinite(edges)]])
    passed = sum(below[np.searchsorted(distinct, knots, side)] for side in ("left", "right")) / 2
    smooth, ranked = curve(knots), normal_score((passed + 0.5) / (len(values) + 1))
    ranked += smooth - curve(knots.clip(distinct[0], distinct[-1]))  # ranks say nothing of tails
    # The networks can learn a smooth shape, but not a spike or a gap.
    inner_gaps = np.abs(below[gaps + 1] / len(values) - 0.5) < 0.45
    abrupt = counts.max() > SPIKE_SHARE * len(values) or inner_gaps.any()
    scores = _blend(smooth, ranked, (0.015 if abrupt else 0.1) + 0.5 / len(values) ** 0.5)
    return NumberScale(
        tuple(knots.tolist()),
        tuple((scores + 1e-4 * np.arange(len(knots))).tolist()),  # apart in single precision too
        decimals,
        step,
        float(distinct[np.searchsorted(below[1:], len(values) / 2)]),
        tuple(atoms.tolist()),
        tuple(edge if math.isfinite(edge) else None for edge in edges.tolist()),
    )


def _blend(smooth: np.ndarray, ranked: np.ndarray, slack: float) -> np.ndarray:
    """The smooth curve keeps formulas between columns, and ranks make spikes and gaps normal.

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
    (least, most), low, high = distinct[[0, -1]], -math.inf, math.inf
    if least >= 0:
        low = min(least, step / 1000)  # 0 only if the column has it
        high = most if most == 100 else 1.0 if 0.5 < most <= 1 else high
    elif most <= 0:
        high = max(most, -step / 1000)
    crowded = counts[[0, -1]] >= max(ATOM_COUNT, CAP_SHARE * counts.sum())
    return least if crowded[0] else low, most if crowded[1] else high


def _atoms(
    distinct: np.ndarray, counts: np.ndarray, step: float, low: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    """Common values, and their intervals' ends. An interval takes in the gap to its neighbours."""
    total = counts.sum()
    closed = len(distinct) <= MAX_CLOSED and (counts == 1).sum() <= 0.03 * total
    common = closed | (counts >= max(ATOM_COUNT, ATOM_SHARE * total))
    gaps = np.diff(distinct)
    spared = np.minimum(gaps / 2, np.maximum(step / 2, gaps / 100))
    both, middles = common[:-1] & common[1:], distinct[:-1] + gaps / 2
    outer = step / 2 or spared.min()
    first = -math.inf if closed or distinct[0] <= low else distinct[0] - outer
    last = math.inf if closed or distinct[-1] >= high else distinct[-1] + outer
    starts = np.r_[first, np.where(both, middles, distinct[:-1] + spared)]
    ends = np.r_[np.where(both, middles, distinct[1:] - spared), last]
    return distinct[common], np.column_stack([starts, ends])[common].ravel()


class _Curve:
    """The identity, a root or a logarithm, whichever makes the values most nearly normal."""

    def __init__(self, distinct: np.ndarray, counts: np.ndarray) -> None:
        self.distinct, self.count = distinct, counts.sum()
        thinned = slice(None, None, 1 + len(distinct) // 200)
        ranks = normal_score(((counts.cumsum() - counts / 2) / counts.sum())[thinned])
        values, weights = (
            distinct[thinned],
            np.add.reduceat(counts, np.arange(len(counts))[thinned]),
        )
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
