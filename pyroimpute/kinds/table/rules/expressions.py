"""Arithmetic and conditions on intervals (HC4: Benhamou et al., 1999).

A term gives the interval that its value may have, and a way back: told that its value lies in some
interval, it narrows its variables to match. So one rule can be solved for any of its columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from pyroimpute.kinds.table.rules.variables import Box, Interval, cut

LOST_DIGITS = (1e-12, 1e-5)  # relative: in double precision, and in a file written to six digits


class Value(NamedTuple):
    low: Any
    high: Any
    narrow: Callable[[Any, Any], None]


class Term(Protocol):
    def value(self, box: Box, loose: Any) -> Value:
        """`loose` marks the rows in which every cell may have been rounded."""


class Condition(Protocol):
    def narrow(self, box: Box, loose: Any) -> Any:
        """Narrows the box to where the condition may hold. Gives the rows in which it may."""


@dataclass(frozen=True)
class Constant:
    number: float

    def value(self, box: Box, loose: Any) -> Value:
        return Value(np.float64(self.number), np.float64(self.number), lambda low, high: None)


@dataclass(frozen=True)
class Cell:
    name: str
    unit: float = 1.0
    rounding: tuple[float, float] | None = None  # in an equation: tightly, and loosely
    has_grid: bool = True

    def value(self, box: Box, loose: Any) -> Value:
        low, high = box[self.name]
        slack, share = 0.0, 0.0
        if self.rounding:
            slack = np.where(loose, self.rounding[1], self.rounding[0])  # type: ignore[assignment]
            share = np.where(loose & (not self.has_grid), *LOST_DIGITS[::-1])  # type: ignore[assignment]

        def widened(low: Any, high: Any) -> Interval:
            if not self.rounding:
                return low, high
            return low - slack - share * np.abs(low), high + slack + share * np.abs(high)

        def narrow(low: Any, high: Any) -> None:
            cut(box, self.name, *widened(low * self.unit, high * self.unit))

        low, high = widened(low, high)
        return Value(low / self.unit, high / self.unit, narrow)


@dataclass(frozen=True)
class Sum:
    left: Term
    right: Term
    subtracts: bool = False

    def value(self, box: Box, loose: Any) -> Value:
        a, b = self.left.value(box, loose), self.right.value(box, loose)
        b_low, b_high = (-b.high, -b.low) if self.subtracts else (b.low, b.high)

        def narrow(low: Any, high: Any) -> None:
            a.narrow(low - b_high, high - b_low)
            low, high = low - a.high, high - a.low
            b.narrow(*((-high, -low) if self.subtracts else (low, high)))

        return Value(a.low + b_low, a.high + b_high, narrow)


@dataclass(frozen=True)
class Product:
    left: Term
    right: Term

    def value(self, box: Box, loose: Any) -> Value:
        a, b = self.left.value(box, loose), self.right.value(box, loose)

        def narrow(low: Any, high: Any) -> None:
            for own, other in ((a, b), (b, a)):
                least, most = _times(low, high, *_reciprocal(other.low, other.high))
                free = (other.low <= 0) & (other.high >= 0) & (low <= 0) & (high >= 0)
                own.narrow(np.where(free, -np.inf, least), np.where(free, np.inf, most))

        return Value(*_times(a.low, a.high, b.low, b.high), narrow)


@dataclass(frozen=True)
class Reciprocal:
    term: Term

    def value(self, box: Box, loose: Any) -> Value:
        own = self.term.value(box, loose)
        return Value(
            *_reciprocal(own.low, own.high), lambda low, high: own.narrow(*_reciprocal(low, high))
        )


@dataclass(frozen=True)
class Power:
    base: Term
    exponent: float  # above 0

    def value(self, box: Box, loose: Any) -> Value:
        base = self.base.value(box, loose)
        is_even, is_odd = (self.exponent % 2 == rest for rest in (0, 1))
        low, high = base.low, base.high
        if is_even:
            low, high = np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)
        elif not is_odd:
            low = np.maximum(low, 0)

        def narrow(least: Any, most: Any) -> None:
            least = _signed_power(least if is_odd else np.fmax(least, 0), 1 / self.exponent)
            most = _signed_power(most, 1 / self.exponent)
            if is_even:  # either root, unless the base rules one out
                least, most = (
                    np.where(base.low > -least, least, -most),
                    np.where(base.high < least, -least, most),
                )
            base.narrow(least, most)

        return Value(_signed_power(low, self.exponent), _signed_power(high, self.exponent), narrow)


@dataclass(frozen=True)
class Within:
    term: Term
    low: float
    high: float

    def narrow(self, box: Box, loose: Any) -> Any:
        value = self.term.value(box, loose)
        value.narrow(np.float64(self.low), np.float64(self.high))
        return (value.low <= self.high) & (value.high >= self.low)


@dataclass(frozen=True)
class Every:
    conditions: Sequence[Condition]

    def narrow(self, box: Box, loose: Any) -> Any:
        possible = [each.narrow(box, loose) for each in self.conditions]
        return reduce(np.logical_and, possible, np.True_)


@dataclass(frozen=True)
class Either:
    conditions: Sequence[Condition]

    def narrow(self, box: Box, loose: Any) -> Any:
        hulls: dict[str, Any] = dict.fromkeys(box, (np.inf, -np.inf))
        any_possible = np.False_
        for condition in self.conditions:
            own = dict(box)
            possible = condition.narrow(own, loose)
            for low, high in own.values():
                possible = possible & (low <= high)
            for name, (low, high) in own.items():
                hulls[name] = (
                    np.minimum(hulls[name][0], np.where(possible, low, np.inf)),
                    np.maximum(hulls[name][1], np.where(possible, high, -np.inf)),
                )
            any_possible = any_possible | possible
        for name, hull in hulls.items():
            cut(box, name, *hull)
        return any_possible


@dataclass(frozen=True)
class Lookup:
    """Each of the `values` of one variable, in rising order, allows an interval of another."""

    key: str
    other: str
    values: np.ndarray
    lows: np.ndarray
    highs: np.ndarray

    def narrow(self, box: Box, loose: Any) -> Any:
        (key_low, key_high), (low, high) = box[self.key], box[self.other]
        place = np.searchsorted(self.values, key_low).clip(max=len(self.values) - 1)
        listed = self.values[place] == key_low  # a number never seen allows anything
        least = np.where(listed, self.lows[place], -np.inf)
        most = np.where(listed, self.highs[place], np.inf)
        first, last = key_low.copy(), key_high.copy()
        unknown = np.flatnonzero(key_low < key_high)
        for rows in np.array_split(unknown, 1 + len(unknown) * len(self.values) // 1_000_000):
            fits = (self.values >= first[rows, None]) & (self.values <= last[rows, None])
            fits &= (self.lows <= high[rows, None]) & (self.highs >= low[rows, None])
            first[rows], least[rows] = (
                np.where(fits, each, np.inf).min(1) for each in (self.values, self.lows)
            )
            last[rows], most[rows] = (
                np.where(fits, each, -np.inf).max(1) for each in (self.values, self.highs)
            )
        cut(box, self.key, first, last)
        cut(box, self.other, least, most)
        return (least <= high) & (most >= low) & (first <= last)


def _times(a_low: Any, a_high: Any, b_low: Any, b_high: Any) -> Interval:
    corners = np.array([a_low * b_low, a_low * b_high, a_high * b_low, a_high * b_high])
    corners[np.isnan(corners)] = 0  # zero times an open end
    return corners.min(0), corners.max(0)


def _reciprocal(low: Any, high: Any) -> Interval:
    straddles = (low < 0) & (high > 0)
    return (
        np.where(straddles | ((high == 0) & (low < 0)), -np.inf, 1 / (high + 0.0)),
        np.where(straddles, np.inf, 1 / (low + 0.0)),
    )


def _signed_power(numbers: Any, exponent: float) -> Any:
    return np.sign(numbers) * np.abs(numbers) ** exponent
