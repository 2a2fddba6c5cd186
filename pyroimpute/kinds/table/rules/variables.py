"""A column as rules know it: the values that its holes may take."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pyroimpute.kinds.table.column import Column

Interval = tuple[np.ndarray, np.ndarray]
Box = dict[str, Interval]  # by variable, what each row's cell may still be
DAY = 86400.0
FLAGS = (["false", "true"], ["no", "yes"], ["n", "y"])
MOST_CANDIDATES = 200
ANYTHING = (-math.inf, math.inf)


@dataclass(frozen=True, kw_only=True)
class Variable:
    """A label is its code."""

    column: Column
    place: int | None = None  # among the modelled columns; otherwise it is only ever read
    step: float = 0.0  # legal values are `origin` plus a multiple of this, unless it is 0
    origin: float = 0.0
    usual: tuple[float, float] = ANYTHING  # the bounds of its draws
    widest: tuple[float, float] = ANYTHING  # of what a rule may compute for it
    reach: tuple[float, float] = (0, 1)  # where nearly all its draws fall

    @classmethod
    def of(cls, column: Column, place: int | None) -> Self:
        if not (scale := column.scale):
            codes = (0, len(column.levels) - 1)
            return cls(column=column, place=place, step=1, usual=codes, widest=codes, reach=codes)
        low, high = scale.bounds
        given_low, given_high = column.bounds
        signs = (min(low, 0) if low >= 0 else -math.inf, max(high, 0) if high <= 0 else math.inf)
        return cls(
            column=column,
            place=place,
            step=scale.step,
            origin=scale.origin,
            usual=ANYTHING if place is None else (low, high),
            widest=(
                signs[0] if given_low is None else given_low,
                signs[1] if given_high is None else given_high,
            ),
            reach=(max(low, scale.knots[0]), min(high, scale.knots[-1])),
        )

    @classmethod
    def answered(cls, column: Column) -> Self:
        """1 where the column has a value. In a hole it may be 0."""
        own = replace(column, name=answered(column.name), scale=None, levels=(False, True))
        return cls.of(own, None)

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def unit(self) -> float:
        """Rules count time in days."""
        return DAY if self.column.form in ("date", "duration") else 1.0

    @property
    def is_amount(self) -> bool:
        """Whether arithmetic on it means something. A flag is 0 or 1."""
        keys = [key.casefold() for key in self.column.codes]
        return bool(self.column.scale) or keys in FLAGS

    @property
    def is_closed(self) -> bool:
        return self.column.scale.is_closed if self.column.scale else True

    @property
    def count(self) -> float:
        """About how many values it takes."""
        if self.column.scale and self.is_closed:
            return len(self.column.scale.atoms)
        return 1 + (self.reach[1] - self.reach[0]) / self.step if self.step else math.inf

    @cached_property
    def candidates(self) -> np.ndarray | None:
        """Its values, if they are few enough to try each."""
        if self.column.scale and self.is_closed:
            return np.array(self.column.scale.atoms)
        if self.column.scale and self.count > MOST_CANDIDATES:
            return None
        low, high = map(float, self.inwards(np.array(self.reach[0]), np.array(self.reach[1])))
        return self.nearest(np.arange(low, high + self.step / 2, self.step))

    def nearest(self, values: np.ndarray) -> np.ndarray:
        return self._on_grid(np.round((values - self.origin) / self.step)) if self.step else values

    def inwards(self, low: np.ndarray, high: np.ndarray) -> Interval:
        """The outermost legal values of an interval."""
        if not self.step:
            return low, high
        first = np.ceil((low - self.origin) / self.step - 1e-6)
        last = np.floor((high - self.origin) / self.step + 1e-6)
        return self._on_grid(first), self._on_grid(last)

    def tidied(self, values: np.ndarray) -> np.ndarray:
        """Without the error that single precision leaves in a rounded value."""
        nearest = self.nearest(values)
        slack = np.minimum(3e-7 * np.abs(values), self.step / 4)
        return np.where(np.abs(nearest - values) <= slack, nearest, values)

    def is_settled(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Whether an interval holds just one value. Off any grid, that allows for lost digits."""
        if self.step:
            return high - low < self.step / 2
        span = self.reach[1] - self.reach[0]
        return high - low <= 1e-4 * np.minimum(np.abs(low), span) + 1e-9 * span

    def _on_grid(self, steps: np.ndarray) -> np.ndarray:
        digits = 10.0 ** ((self.column.scale and self.column.scale.decimals) or 0)
        return np.round((self.origin + steps * self.step) * digits) / digits + 0.0


def answered(name: str) -> str:
    return f"{name}\0answered"


def variables_of(modelled: Iterable[Column], read: Iterable[Column] = ()) -> dict[str, Variable]:
    """`read` are columns that rules may name, but that are never filled."""
    variables = {each.name: Variable.of(each, place) for place, each in enumerate(modelled)}
    return variables | {each.name: Variable.of(each, None) for each in read if each.scale}


def cut(box: Box, name: str, low: np.ndarray, high: np.ndarray) -> None:
    """Narrows a variable. A single value stays, and a NaN says nothing."""
    own_low, own_high = box[name]
    single = own_low == own_high
    box[name] = (
        np.where(single, own_low, np.fmax(own_low, low)),
        np.where(single, own_high, np.fmin(own_high, high)),
    )
