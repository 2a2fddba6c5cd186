"""Fitting an equation among some features, and writing it as a person would."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyroimpute.kinds.table.rules.pursuit import Features

FITTED_ROWS = 1000


class _Fit(NamedTuple):
    coefficients: np.ndarray  # the constant, and then the slopes
    errors: np.ndarray  # the same shape
    noise: float  # what it leaves, over what rounding would


@dataclass(frozen=True)
class Terms:
    """Features to be added up. The first are the columns themselves, or their `logs`."""

    texts: list[str]
    features: Features
    logs: bool

    def fit(self, result: int, terms: Sequence[int], fixed: np.ndarray) -> _Fit | None:
        """A regression that leaves out mistyped rows. A coefficient not NaN in `fixed` stays."""
        values, rounding = (each[[result, *terms]] for each in self.features[:2])
        whole = ~np.isnan(values).any(0)
        whole &= whole.cumsum() <= FITTED_ROWS
        values, rounding = values[:, whole], rounding[:, whole]
        design = np.vstack([np.ones(whole.sum()), values[1:]])
        free = np.isnan(fixed)
        if whole.sum() < free.sum() + 2:
            return None
        coefficients = np.nan_to_num(fixed)
        target = values[0] - coefficients @ design
        floor = 1e-9 * values[0].std() + 1e-14 * np.abs(values[0]).max() + 1e-300
        spread = np.ones(len(target))
        # A slip far out would draw the first fit to itself.
        sizes = np.abs(values - np.median(values, 1, keepdims=True))
        limits = 3 * np.quantile(sizes, 0.9, 1, keepdims=True)
        used = ((sizes <= limits) | (limits == 0)).all(0) | (len(target) < 4 * len(fixed))
        for _ in range(4):
            weighted = (design[free] / spread)[:, used].T
            lengths = np.linalg.norm(weighted, axis=0) + 1e-300
            solver = np.linalg.pinv(weighted / lengths) / lengths[:, None]
            coefficients[free] = solver @ (target / spread)[used]
            spread = np.sqrt(np.r_[1, coefficients[1:]] ** 2 @ rounding**2) + floor
            errors = (target - coefficients[free] @ design[free]) / spread
            used = np.abs(errors) <= 4 * np.quantile(np.abs(errors), 0.8) + floor / spread
        noise = math.sqrt(np.square(errors[used]).sum() / max(1, used.sum() - free.sum()))
        sizes = np.zeros(len(fixed))
        sizes[free] = np.linalg.norm(solver, axis=1) * max(noise, np.median(floor / spread))
        # Rounding in a term shrinks its slope.
        blur = np.mean(rounding[1:] ** 2, 1) / (values[1:].var(1) + 1e-300) * min(1, noise**2)
        sizes[1:] += np.abs(coefficients[1:]) * blur / 2 * free[1:]
        return _Fit(coefficients, sizes, noise)

    def pruned(self, members: list[int]) -> list[int]:
        """Without the terms that it does not need, or empty if it is not down to rounding."""
        result, *terms = members
        while terms and (fit := self.fit(result, terms, np.full(1 + len(terms), np.nan))):
            strengths = np.abs(fit.coefficients[1:]) / (fit.errors[1:] + 1e-300)
            if strengths.min() > 4:
                return [result, *terms] if fit.noise < 1.4 else []
            del terms[strengths.argmin()]
        return []

    def widths(self, members: list[int]) -> dict[int, float]:
        """How much the rounding of each adds to an equation's error. Each has its slope's sign."""
        fit = self.fit(members[0], members[1:], np.full(len(members), np.nan))
        slopes = np.r_[-1, fit.coefficients[1:]] if fit else np.ones(len(members))
        sizes = np.nanmedian(self.features.rounding[members], 1) + 1e-30
        return dict(zip(members, slopes * sizes, strict=True))

    def written(self, result: int, terms: list[int], leeway: float) -> str | None:
        """With the roundest coefficients that lie within so many standard errors."""
        fixed = np.full(1 + len(terms), np.nan)
        while np.isnan(fixed).any():
            if not (fit := self.fit(result, terms, fixed)):
                return None
            values, errors = fit.coefficients.copy(), leeway * fit.errors
            if self.logs:  # the constant is a factor
                values[0] = math.exp(np.clip(values[0], -200, 200))
                errors[0] *= values[0]
            options = list(map(_roundest, values, errors))
            waiting = (np.flatnonzero(np.isnan(fixed[1:])) + 1).tolist()
            # The plainest go first, and make the rest more certain. The constant is the last.
            plain = [k for k in waiting if (2 * options[k]).is_integer() and errors[k] < 0.1]
            for k in plain or sorted(waiting, key=lambda k: errors[k] / abs(values[k]))[:1] or [0]:
                fixed[k] = math.log(options[0] or values[0]) if self.logs and not k else options[k]
        pairs = [(self.texts[k], c) for k, c in zip(terms, fixed[1:], strict=True) if c]
        if not pairs:
            return None
        if self.logs:
            return f"{self.texts[result]} == {_product(math.exp(fixed[0]), pairs)}"
        if fixed[0] and all(coefficient == -1 for _, coefficient in pairs):
            return plain_sum([self.texts[k] for k in sorted([result, *terms])], fixed[0])
        return f"{self.texts[result]} == {_sum(fixed[0], pairs)}"


def _roundest(value: float, error: float) -> float:
    """The number with fewest digits within the error, or else with fewest in its reciprocal."""
    if abs(value) <= error:
        return 0.0
    for digits in range(10):
        divisor = float(f"{1 / value:.{digits}e}")
        for near in (float(f"{value:.{digits}e}"), *[1 / divisor] * (abs(divisor) > 2)):
            if abs(near - value) <= error:
                return near
    return float(f"{value:.12g}")


def _scaled(text: str, factor: float) -> str:
    times, over = (f"{each:.12g}" for each in (factor, 1 / factor))
    if factor < 1 and len(over) + 2 < len(times):
        return f"{text} / {over}"
    return text if times == "1" else times if text == "1" else f"{times} * {text}"


def _sum(constant: float, terms: list[tuple[str, float]]) -> str:
    signed = sorted([*terms, *[("1", constant)] * bool(constant)], key=lambda term: term[1] < 0)
    parts = [
        f"{'-' if factor < 0 else '+'} {_scaled(text, abs(factor))}" for text, factor in signed
    ]
    return " ".join(parts).removeprefix("+ ")


def _product(factor: float, terms: list[tuple[str, float]]) -> str:
    def raised(text: str, power: float) -> str:
        return text if abs(power) == 1 else f"{text} ** {abs(power):.12g}"

    above = " * ".join(raised(*term) for term in terms if term[1] > 0)
    return " / ".join([_scaled(above or "1", factor), *(raised(*t) for t in terms if t[1] < 0)])


def plain_sum(parts: Sequence[str], total: str | float) -> str:
    added = " + ".join(parts)
    return f"{total} == {added}" if isinstance(total, str) else f"{added} == {total:.12g}"
