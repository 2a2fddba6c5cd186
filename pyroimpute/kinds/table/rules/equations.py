"""Finding sums, products, ratios and changes of unit."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pyroimpute.kinds.table.rules.evidence import Sample, beyond_chance, kept, typos
from pyroimpute.kinds.table.rules.parser import Parsed, parse, quoted
from pyroimpute.kinds.table.rules.pursuit import (
    LONGEST_SUM,
    NARROW,
    Features,
    all_together,
    plain_sums,
    pursued,
)
from pyroimpute.kinds.table.rules.rule import Rule
from pyroimpute.kinds.table.rules.rulebook import connected
from pyroimpute.kinds.table.rules.terms import Terms, plain_sum

PERCENT = re.compile(r"%|pct|percent|discount|rate|vat|tax", re.IGNORECASE)
FEW_COLUMNS = 12  # up to so many, a term of a sum may be a product
FEW_VALUES = 20  # a column with no more is a count or a grade, and was not rounded
MOST_CANDIDATES = 300
SHUFFLED_ROWS = 1000


class Equation(NamedTuple):
    rule: Rule
    parsed: Parsed
    broken: float  # the share of rows that do not keep it tightly
    is_exact: bool  # it leaves nothing to rounding


def _improves(better: Equation, worse: Equation) -> bool:
    """A sum with a rare column too few, or too many, is only a worse copy of the true one."""
    own, other = set(better.parsed.names), set(worse.parsed.names)
    closer = better.broken < worse.broken or (better.broken == worse.broken and own > other)
    return better.is_exact and worse.is_exact and closer and len(own ^ other) < len(own) / 2


class EquationSearch:
    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.variables = [each for each in sample.variables.values() if each.is_amount]
        self.names = [each.name for each in self.variables]
        self.texts = list(map(quoted, self.names))
        units = np.array([each.unit for each in self.variables])
        self.values = sample.matrix(self.names) / units[:, None]
        self.steps = np.array([each.step for each in self.variables]) / units
        self.random = np.random.default_rng(0)

    def found(self) -> list[Equation]:
        """The plainest first, less those that follow from earlier ones."""
        if len(self.names) < 2:
            return []
        with np.errstate(all="ignore"):
            every = np.arange(len(self.names))
            equations = [*self._sums(), *self._fitted(self._linear([]), every)]
            equations += self._fitted(self._logs(), every)
            if len(self.names) <= FEW_COLUMNS:
                tied = {name for each in equations for name in each.parsed.names}
                amounts = [
                    k
                    for k, each in enumerate(self.variables)
                    if each.column.scale and each.unit == 1
                ]
                targets = [
                    k
                    for k in amounts
                    if self.names[k] not in tied and self.variables[k].count > FEW_VALUES
                ]
                terms = self._linear(list(combinations(amounts, 2)))
                equations += self._fitted(terms, np.array(targets, int))
        equations = [
            each for each in equations if not any(_improves(other, each) for other in equations)
        ]
        equations.sort(
            key=lambda each: (
                each.rule.rounded,
                not each.is_exact,
                each.broken if each.is_exact else 0,
                len(each.parsed.names),
                len(each.rule.text),
            )
        )
        chosen: list[Equation] = []
        for equation in equations:
            if not self.follows(equation.parsed, [each.parsed for each in chosen]):
                chosen.append(equation)
        return chosen

    @cached_property
    def _rounding(self) -> np.ndarray:
        return (
            self.steps[:, None] / math.sqrt(12)
            + 3e-7 * np.abs(self.values) * (self.steps == 0)[:, None]
        )

    def _linear(self, products: list[tuple[int, int]]) -> Terms:
        texts = [f"{self.texts[a]} * {self.texts[b]}" for a, b in products]
        values = [self.values[a] * self.values[b] for a, b in products]
        return self._terms(self.values, list(zip(texts, values, products, strict=True)), False)

    def _logs(self) -> Terms:
        values = np.abs(self.values)
        further = []
        for k, each in enumerate(self.variables):
            low, high = each.reach
            if each.column.form != "number" or each.column.type == "flag":
                values[k] = np.nan
            elif len(self.names) <= NARROW and low >= 0:  # a discount or a tax
                whole = 1 if high <= 1 else 100 if PERCENT.search(each.name) and high <= 100 else 0
                share = self.texts[k] + " / 100" * (whole > 1)
                for mark, sign in (("-", -1), ("+", 1)) if whole else ():
                    further.append((f"(1 {mark} {share})", 1 + sign * values[k] / whole, (k, k)))
        return self._terms(values, further, True)

    def _terms(
        self, own: np.ndarray, further: list[tuple[str, np.ndarray, tuple[int, int]]], logs: bool
    ) -> Terms:
        """Each `further` feature has its text, its values and its columns, and is exact."""
        values = np.vstack([own, *(each[1] for each in further)])
        rounding = np.pad(self._rounding, ((0, len(further)), (0, 0)))
        if logs:
            values[~(values > 0)] = np.nan
            values, rounding = np.log(values), rounding / values
        columns = np.array([(k, k) for k in range(len(own))] + [each[2] for each in further])
        return Terms(
            self.texts + [each[0] for each in further], Features(values, rounding, columns), logs
        )

    def _sums(self) -> Iterator[Equation]:
        count = len(self.names)
        tried = 7 * count * min(count, LONGEST_SUM) + count**3 / 2 * (count <= NARROW)
        candidates = {(total, tuple(parts)) for total, parts in plain_sums(self.values, self.steps)}
        shortest = sorted(candidates, key=lambda each: (len(each[1]), str(each)))
        for total, parts in shortest[:MOST_CANDIDATES]:
            own = self._with_rare_parts(total, list(parts))
            constant = float(f"{np.nanmedian(self.values[own].sum(0)):.7g}")
            text = plain_sum(
                [self.texts[k] for k in own], constant if total is None else self.texts[total]
            )
            yield from filter(None, [self._judged(text, tried)])

    def _with_rare_parts(self, total: int | None, parts: list[int]) -> list[int]:
        """Rows that seem mistyped may only lack a part that is nearly always 0."""
        rare = np.flatnonzero((np.abs(self.values) > 0).mean(1) < 0.07).tolist()
        for part in rare:
            sums = self.values[parts].sum(0)
            rest = (np.nanmedian(sums) if total is None else self.values[total]) - sums
            own = self.values[part]
            mended, marred = (
                ((np.abs(own) > 0) & (np.abs(rest - each) < 1e-9)).sum() for each in (own, 0)
            )
            if mended > marred and part not in (total, *parts):
                parts = sorted([*parts, part])
        return parts

    def _fitted(self, terms: Terms, targets: np.ndarray) -> Iterator[Equation]:
        settled: dict[frozenset[int], Equation | None] = {}
        is_plain = len(terms.texts) == len(self.names) and not terms.logs
        together = all_together(terms.features) if is_plain else ()
        for growing in (*pursued(terms.features, targets), *together):
            for members in growing:
                if len(settled) > MOST_CANDIDATES:
                    return
                if frozenset(members) not in settled:
                    own = frozenset(needed := terms.pruned(members))
                    if own and own not in settled:
                        settled[own] = self._best_form(terms, needed)
                        yield from filter(None, [settled[own]])
                    settled[frozenset(members)] = settled.get(own)
                if (equation := settled[frozenset(members)]) and not equation.rule.rounded:
                    break

    def _best_form(self, terms: Terms, members: list[int]) -> Equation | None:
        """The column that was computed from the others is the one that rounding explains."""
        tried = math.comb(len(terms.texts), len(members)) * 2.0 ** len(members)
        widths = terms.widths(members)
        results = [k for k in sorted(members, reverse=True) if k < len(self.names)]
        if len(results) > 4:  # the one whose sign is not that of the rest, if there is one
            usual = np.sign(list(widths.values())).sum()
            results = [min(results, key=lambda k: np.sign(widths[k]) * usual)]
        forms: list[tuple[tuple[float, ...], Equation]] = []
        for result in results:
            for leeway in (20, 4, 0.5):
                text = terms.written(result, sorted(set(members) - {result}), leeway)
                if not (text and (equation := self._judged(text, tried))):
                    continue
                is_tight = equation.broken <= 0.03 and self.steps[result] > 0
                width = round(math.log(abs(widths[result])), 1) if is_tight else math.inf
                has_roots = bool(re.search(r"\*\* \d+\.", text))
                merits = has_roots, width, text.count(" - "), -result, equation.broken
                forms.append((merits, equation))
                if not equation.broken:
                    break
        return min(forms, key=lambda form: form[0])[1] if forms else None

    def _judged(self, text: str, tried: float) -> Equation | None:
        parsed = parse(text, self.sample.variables)
        values = self.sample.whole(*parsed.names)
        rows = values.shape[1]
        tight, loose = (rows - int(kept(parsed, values, each).sum()) for each in (False, True))
        if not rows or loose > typos(rows, 0.05):
            return None
        is_exact = self._is_exact(text, values)
        rounded = tight - loose > is_exact * typos(rows, 0.05)
        chance = self._chance(parsed, values, rounded)
        broken = loose if rounded else tight
        # Where values are few, a rule is hard to tell from a close relation.
        few = any(self.sample.variables[name].count <= FEW_VALUES for name in parsed.names)
        is_of_shares = text.endswith("== 100")
        if (
            rounded
            and not is_of_shares
            and (chance > 0.1 or ((few or chance > 0.06) and tight > 0.1 * rows))
        ):
            return None
        # Given freedom enough, many a curve is followed to within its rounding.
        fitted = len(set(re.findall(r"(?<![\w`.])(?<!\*\* )\d[\d.]*|\*\* \d+\.(?!5\b)\d+", text)))
        is_line = len(parsed.names) == 2 and "**" not in text
        if fitted > 1 + is_line and (rounded or chance > 0.05) and not is_exact:
            return None
        if chance > 0.2 and len(parsed.names) == 2:
            return None
        if broken > typos(rows, 0.05 if chance < 0.1 or len(parsed.names) > 2 else 0.01):
            return None
        if not beyond_chance(rows - fitted, broken, chance ** (1 if is_of_shares else 0.5), tried):
            return None
        rule = Rule(text=text, rounded=rounded, approximate=rounded and tight > 0.2 * rows)
        return Equation(rule, parsed, tight / rows, is_exact)

    def _is_exact(self, text: str, values: np.ndarray) -> bool:
        ungridded = {
            name: replace(each, step=0)
            for name, each in self.sample.variables.items()
            if name in text
        }
        return bool(kept(parse(text, ungridded), values).mean() > 0.9)

    def _chance(self, parsed: Parsed, values: np.ndarray, loose: bool) -> float:
        """That a row keeps it when one column has another row's value: the median column's."""
        some = np.unique(np.linspace(0, len(values) - 1, 5).astype(int))
        rows = values[:, self.random.integers(values.shape[1], size=(len(some), SHUFFLED_ROWS))]
        for copy, column in enumerate(some):
            own = self.sample.whole(parsed.names[column])[0]
            rows[column, copy] = self.random.choice(own, SHUFFLED_ROWS)
        shares = kept(parsed, rows.reshape(len(values), -1), loose).reshape(len(some), -1).mean(1)
        return float(np.sort(shares)[len(some) // 2]) + 1 / SHUFFLED_ROWS

    @np.errstate(all="ignore")
    def follows(self, new: Parsed, earlier: Sequence[Parsed]) -> bool:
        """Whether its gradient is a combination of theirs, so that it ties nothing further."""
        groups = connected(each.names for each in earlier)
        if not (tied := next((each for each in groups if each >= set(new.names)), None)):
            return False
        rules = [each for each in earlier if each.names[0] in tied]
        if any(set(each.names) == set(new.names) for each in rules):
            return True
        names = sorted(tied)
        values = self.sample.matrix(names)
        whole = values[:, ~np.isnan(values).any(0)]
        whole = whole if whole.size else np.nanmedian(values, 1)[:, None]
        point = whole[:, np.argsort(-(whole != 0).sum(0), kind="stable")[:5]]
        moves = 1e-4 * np.diag(np.nanstd(values, 1))
        nearby = point[:, :, None] + np.c_[0 * moves[0], moves][:, None]
        box = {name: (own, own) for name, own in zip(names, nearby, strict=True)}
        terms = [getattr(each.condition, "term", None) for each in (*rules, new)]
        heights = np.array([each.value(box, np.False_).low for each in terms if each])
        gradients = np.nan_to_num(heights[..., 1:] - heights[..., :1]).swapaxes(0, 1)
        gradients /= np.linalg.norm(gradients, axis=2, keepdims=True) + 1e-300
        known, own = gradients[:, :-1], gradients[:, -1:]
        rest = own - own @ np.linalg.pinv(known, 1e-4) @ known
        return bool(np.median(np.linalg.norm(rest, axis=2)) < 0.02)
