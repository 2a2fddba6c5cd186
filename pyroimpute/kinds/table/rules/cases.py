"""Finding what a label says for certain: another label, a band of a number, or a skip."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from pyroimpute.errors import some_of
from pyroimpute.kinds.table.rules.evidence import Sample, beyond_chance, typos
from pyroimpute.kinds.table.rules.parser import quoted
from pyroimpute.kinds.table.rules.rule import Cases, Rule, Skip
from pyroimpute.kinds.table.rules.variables import Variable
from pyroimpute.kinds.table.scale import normal_scores

# Where one of these goes with an empty column, the column was not measured, but does apply.
SOURCE = re.compile(
    r"site|cent(er|re)|clinic|hospital|study|cohort|batch|wave|year|source|device|sensor|"
    r"lab\b|country|region|version|visit|phase|station|instrument|dataset|split|\barm\b",
    re.IGNORECASE,
)
SCREENED_ROWS = 2000
MOST_PAIRS = 400
MOST_ANSWERS = 20


class CaseSearch:
    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.variables = [each for each in sample.variables.values() if each.place is not None]
        self.keys = [each for each in self.variables if each.is_closed]
        self.some = sample.thinned(SCREENED_ROWS if len(self.variables) < 100 else 500)

    @cached_property
    def _scores(self) -> np.ndarray:
        """(variables, rows): normal scores, with NaN in the holes."""
        scores = self.some.matrix([each.name for each in self.variables])
        for own in scores:
            own[~np.isnan(own)] = normal_scores(own[~np.isnan(own)])
        return scores

    def _answers(self, keys: Sequence[Variable]) -> tuple[np.ndarray, np.ndarray]:
        """(all the keys' values, rows): which rows have each. And where each key's start."""
        marks = [
            self.some.columns[each.name] == np.asarray(each.candidates)[:, None] for each in keys
        ]
        return np.vstack(marks).astype(np.float32), np.cumsum([0, *map(len, marks[:-1])])

    def cases(self, tied: Sequence[set[str]]) -> Iterator[Cases]:
        """`tied` are columns that equations already join."""
        fixed: dict[str, set[str]] = {each.name: {each.name} for each in self.variables}
        partly = []
        for key, other in self._pairs():
            names = {key.name, other.name}
            if (
                any(names <= each for each in tied)
                or other.name in fixed[key.name]
                or key.name in fixed[other.name]
            ):
                continue
            values, cells = self.sample.whole(key.name, other.name)
            order = np.lexsort((cells, values))
            levels, starts = np.unique(values[order], return_index=True)
            groups = dict(zip(levels.tolist(), np.split(cells[order], starts[1:]), strict=True))
            if len(groups) < 2:
                continue
            if bands := self._fixed(groups):
                source, target, verb = key, other, "is fixed by"
            elif other.column.scale and (bands := self._bands(groups, other)):
                source, target, verb = other, key, "is a band of"
            else:
                partly.append((key, other, groups))
                continue
            for own in fixed.values():
                own |= fixed[target.name] if source.name in own else set()
            yield _cases(f"{quoted(target.name)} {verb} {quoted(source.name)}", key, other, bands)
        joined: set[frozenset[str]] = set()
        for key, other, groups in partly:
            pair = frozenset([key.name, other.name])
            related = any(pair <= own for own in fixed.values())
            if related or pair in joined or len(groups) > MOST_ANSWERS:
                continue
            if found := self._partly_fixed(key, other, groups):
                joined.add(pair)
                yield found

    @property
    def _tried(self) -> int:
        return len(self.keys) * len(self.variables)

    def _pairs(self) -> list[tuple[Variable, Variable]]:
        """Where the key explains about all that it could of the other, or one value of it does."""
        if not self.keys:
            return []
        answers, starts = self._answers(self.keys)
        seen = ~np.isnan(self._scores)
        ranks = np.nan_to_num(ndtr(self._scores) - 0.5).astype(np.float32)
        counts, sums, squares = (
            answers @ each.T for each in (seen.astype(np.float32), ranks, ranks**2)
        )
        within = squares - sums**2 / counts.clip(min=1)
        rows, all_sums, all_squares, left, cubes, levels = (
            np.add.reduceat(each, starts)
            for each in (counts, sums, squares, within, counts**3, 1 * (counts > 0))
        )
        variance = (all_squares - all_sums**2 / rows.clip(min=1)) / rows.clip(min=1) + 1e-9
        unexplained = left / (rows - levels).clip(min=1) / variance
        whole = (1 - unexplained) / (1 - cubes / rows.clip(min=1) ** 3 + 1e-9)
        overall = (ranks**2).sum(1) / seen.sum(1).clip(min=1) + 1e-9
        steady = (within < 0.15 * counts * overall) * sums**2 / counts.clip(min=1) / overall
        strength = np.maximum.reduceat(steady, starts)
        likely = ((whole > 0.85) & (unexplained < 0.9) & (rows - levels > 10)) | (strength > 8)
        pairs = [
            (self.keys[key], self.variables[other])
            for key, other in sorted(
                np.argwhere(likely).tolist(), key=lambda at: unexplained[tuple(at)]
            )
            if self.keys[key] is not self.variables[other]
        ]
        # With the nearest links of a chain first, the longer ones are seen to follow.
        return sorted(
            pairs[:MOST_PAIRS], key=lambda pair: (pair[0].count, -min(pair[1].count, 1e9))
        )

    def _fixed(self, groups: dict[float, np.ndarray]) -> dict[float, tuple[float, float]]:
        modes = {level: _mode(cells) for level, cells in groups.items()}
        cells = np.concatenate(list(groups.values()))
        broken = len(cells) - sum(count for _, count in modes.values())
        repeats = len(cells) - len(groups)
        chance = 0.5 + 0.5 * _mode(cells)[1] / len(cells)
        # Nor may the rows that break it be many among those that could.
        if broken > typos(min(repeats, 2 * (len(cells) - _mode(cells)[1]))):
            return {}
        if not beyond_chance(
            repeats, broken, chance ** (0.6 if len(groups) <= 3 else 1), self._tried
        ):
            return {}
        return {level: (mode, mode) for level, (mode, _) in modes.items()}

    def _bands(
        self, groups: dict[float, np.ndarray], number: Variable
    ) -> dict[float, tuple[float, float]]:
        levels = sorted(groups, key=lambda level: np.median(groups[level]))
        rows = sum(map(len, groups.values()))
        ends = [-math.inf]
        for lower, upper in pairwise(groups[level] for level in levels):
            if not (own := _cut(lower, upper, number)):
                return {}
            ends += own
        ends.append(math.inf)
        bands = dict(zip(levels, zip(ends[::2], ends[1::2], strict=True), strict=True))
        broken = sum(
            int(((groups[k] < low) | (groups[k] > high)).sum()) for k, (low, high) in bands.items()
        )
        largest = max(map(len, groups.values()))
        chance = 0.7 + 0.3 * largest / rows
        fits = broken <= typos(min(rows, 2 * (rows - largest))) and ends == sorted(ends)
        return (
            bands
            if fits
            and beyond_chance(
                min(rows, 4 * (rows - largest)) - len(levels), broken, chance, self._tried
            )
            else {}
        )

    def _partly_fixed(
        self, key: Variable, other: Variable, groups: dict[float, np.ndarray]
    ) -> Cases | None:
        """Some answers leave the other column one value."""
        cells = np.concatenate(list(groups.values()))
        modes = {level: _mode(own) for level, own in groups.items()}
        pure = {
            k: mode
            for k, mode in modes.items()
            if len(groups[k]) - mode[1] <= typos(mode[1], 0.005)
        }
        value = max(pure.values(), key=lambda mode: mode[1], default=(0.0, 0))[0]
        levels = [k for k, (mode, count) in pure.items() if mode == value and count >= 20]
        rows = sum(len(groups[level]) for level in levels)
        if not levels or len(levels) == len(groups):
            return None
        broken = rows - sum(pure[level][1] for level in levels)
        share = _both_high(rows / len(cells), (cells != value).mean(), self._closeness(key, other))
        if not beyond_chance(len(cells), broken, 1 - share, self._tried * 2 ** min(len(groups), 4)):
            return None
        bands = dict.fromkeys(levels, (value, value))
        rest = np.concatenate([own for level, own in groups.items() if level not in levels])
        if other.column.scale and len(rest) >= 50 and (rest > value).all():
            least = value + (other.step or (rest.min() - value) / 1000)
            bands = dict.fromkeys(groups, (least, math.inf)) | bands
        text = f"if {_is_among(key, levels)} then {_is_among(other, [value])}"
        return _cases(text, key, other, bands)

    @cached_property
    def _correlations(self) -> np.ndarray:
        seen = ~np.isnan(self._scores)
        scores = np.nan_to_num(self._scores)
        sizes = scores**2 @ seen.T + 1e-9
        return np.abs(scores @ scores.T) / np.sqrt(sizes * sizes.T) * (1 - np.eye(len(scores)))

    def _closeness(self, key: Variable, other: Variable) -> float:
        """How closely the two might be related without a rule, going by the other pairs."""
        correlations = self._correlations.copy()
        a, b = self.variables.index(key), self.variables.index(other)
        correlations[[a, b], [b, a]] = 0
        return float(np.clip(1.3 * correlations.max() + 0.1, 0.6, 0.97))

    def skips(self) -> Iterator[Skip]:
        gates = [each for each in self.variables if _could_be_gate(each)]
        if not gates:
            return
        answers, starts = self._answers(gates)
        empty = np.isnan(self._scores).astype(np.float32)
        counts = answers.sum(1, keepdims=True)
        holes = answers @ empty.T
        telling = (holes >= 0.95 * counts) * counts * (1 - empty.mean(1))
        strengths = np.add.reduceat(telling, starts)
        explained = {each.name: np.zeros(len(self.sample), bool) for each in self.variables}
        pairs = sorted(np.argwhere(strengths > 3).tolist(), key=lambda at: -strengths[tuple(at)])
        for gate, column in ((gates[a], self.variables[b]) for a, b in pairs[: 10 * MOST_PAIRS]):
            if column.name in self.sample.censored:
                continue
            if rule := self._skip(gate, column, explained[column.name], len(answers)):
                explained[column.name] |= np.isin(self.sample.columns[gate.name], rule.values)
                yield rule

    def _skip(
        self, gate: Variable, column: Variable, explained: np.ndarray, answers: int
    ) -> Skip | None:
        """Rows that an earlier rule has `explained` are no evidence."""
        values = self.sample.columns[gate.name]
        empty = np.isnan(self.sample.columns[column.name])
        counts = {}
        for level in (
            np.asarray(gate.candidates).tolist() if gate.count <= 4 or gate.column.levels else [0.0]
        ):
            own = empty[(values == level) & ~explained]
            if len(own) and (~own).sum() <= typos(len(own), 0.01):
                counts[level] = len(own), int((~own).sum())
        applies = ~np.isnan(values) & ~np.isin(values, list(counts)) & ~explained
        share = (empty[applies].sum() + 1) / (applies.sum() + 2)
        # A rare answer counts with the others, if it has rows enough not to be empty by chance.
        counts = {level: own for level, own in counts.items() if share ** own[0] < 0.01}
        rows, broken = np.sum([(0, 0), *counts.values()], 0)
        if not beyond_chance(rows, broken, 0.6 + 0.4 * share, answers * len(self.variables)):
            return None
        return Skip(
            text=f"if {_is_among(gate, list(counts))} then {quoted(column.name)} does not apply",
            column=column.name,
            gate=gate.name,
            values=tuple(counts),
            empty_share=float(share),
        )


def _could_be_gate(variable: Variable) -> bool:
    """A label, or a count that may be none."""
    if SOURCE.search(variable.name) or variable.column.form not in ("number", "label"):
        return False
    if not (scale := variable.column.scale):
        return variable.count <= MOST_ANSWERS
    return variable.candidates is not None and (variable.count <= 4 or scale.atoms[:1] == (0,))


def _mode(cells: np.ndarray) -> tuple[float, int]:
    values, counts = np.unique(cells, return_counts=True)
    return float(values[counts.argmax()]), int(counts.max())


def _cut(lower: np.ndarray, upper: np.ndarray, number: Variable) -> list[float]:
    """Where one band ends and the next starts, from their values in order. Empty if not a cut."""
    values = np.union1d(lower, upper)
    wrong = (
        len(lower)
        - np.searchsorted(lower, values, "right")
        + np.searchsorted(upper, values, "right")
    )
    place = values[wrong.argmin()]
    last, first = lower[lower <= place][-1:], upper[upper > place][:1]
    if not (len(last) and len(first)):
        return []
    last, first = float(last[0]), float(first[0])
    # A number that was rounded after the cut can be in both.
    for shared in (last, first):
        shares = (lower == shared).mean(), (upper == shared).mean()
        if len(values) > 2 * MOST_ANSWERS and 0 < min(shares) <= max(shares) < 0.1:
            last = first = shared
    spans = last - np.quantile(lower, 0.25), np.quantile(upper, 0.75) - first
    near = (
        (lower > last) & (lower < first + spans[1] / 4),
        (upper < first) & (upper > last - spans[0] / 4),
    )
    # Two clusters thin out towards each other, and a close relation errs near the cut.
    count = max(2, min(len(lower), len(upper)) // 12)
    shore = np.ptp(np.r_[lower[lower <= last][-count:], upper[upper >= first][:count]])
    thins = shore > 0.4 * sum(spans) + 1.5 * number.step and max(spans) and min(spans)
    if thins or near[0].sum() + near[1].sum() > len(values) // 1000:
        return []
    if last == first:
        return [last, first]
    # The roundest number between them is the likeliest cut.
    size = 10.0 ** math.ceil(math.log10(first - last) + 1)
    options = (
        math.floor(first / unit + 1e-9) * unit
        for k in range(4)
        for unit in (size / 10**k, size / 10**k / 2)
    )
    cut = float(number.nearest(np.array(next((each for each in options if each >= last), first))))
    apart = number.step or 1e-6 * (first - last)
    ends = np.array([cut, cut + apart] if cut <= last else [cut - apart, cut])
    return number.nearest(ends).tolist()


def _both_high(first: float, second: float, closeness: float) -> float:
    """The share of rows that have two traits of these shares, if Gaussians so opposed give them."""
    points = ndtri(1 - first * (np.arange(200) + 0.5) / 200)
    return first * float(
        ndtr((ndtri(second) - closeness * points) / math.sqrt(1 - closeness**2)).mean()
    )


def _is_among(variable: Variable, values: Sequence[float]) -> str:
    column: Any = variable.column
    shown = [
        column.levels[int(each)] if column.levels else f"{each / variable.unit:g}"
        for each in values
    ]
    listed = some_of(shown, MOST_ANSWERS) if column.levels else ", ".join(shown)
    return f"{quoted(variable.name)} " + (f"== {listed}" if len(values) == 1 else f"in ({listed})")


def _cases(
    text: str, key: Variable, other: Variable, bands: dict[float, tuple[float, float]]
) -> Cases:
    """A value of the key that was never seen beside the other allows anything."""
    values = np.asarray(key.candidates).tolist()
    ends = [bands.get(value, (-math.inf, math.inf)) for value in values]
    lows, highs = (
        tuple(each if math.isfinite(each) else None for each in side)
        for side in zip(*ends, strict=True)
    )
    return Cases(
        text=text, key=key.name, other=other.name, values=tuple(values), lows=lows, highs=highs
    )


def calendar_rules(sample: Sample) -> Iterator[Rule]:
    """A day of the month cannot pass its month's last."""
    named = {
        each.column.bounds: each.name
        for each in sample.variables.values()
        if each.place is not None
    }
    if (month := named.get((1, 12))) and (day := named.get((1, 31))):
        months, days = sample.whole(month, day)
        leap = ((months == 2) & (days == 29)).any()
        for short, last in (((4, 6, 9, 11), 30), ((2,), 28 + leap)):
            if (np.isin(months, short) & (days > last)).sum() == 0:
                among = _is_among(sample.variables[month], short)
                yield Rule(text=f"if {among} then {quoted(day)} <= {last}")
