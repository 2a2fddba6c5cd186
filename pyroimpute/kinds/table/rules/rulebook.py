"""All of a table's rules, and what they leave possible in some rows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyroimpute.kinds.table.rules.parser import Parsed
from pyroimpute.kinds.table.rules.rule import Gap, Names, Rule, Skip
from pyroimpute.kinds.table.rules.system import DROPPED, Pieces, Region, System
from pyroimpute.kinds.table.rules.variables import Variable, answered


def connected(groups: Iterable[Iterable[str]]) -> list[set[str]]:
    """The unions of groups that share a name."""
    unions: list[set[str]] = []
    for group in map(set, groups):
        joined = group.union(*(each for each in unions if each & group))
        unions = [each for each in unions if not each & group] + [joined]
    return unions


@dataclass(frozen=True)
class Known:
    """What n rows show. Each array has NaN where nothing is known."""

    values: np.ndarray  # (n, modelled columns)
    limits: Mapping[str, np.ndarray]  # (2, n): of censored cells, and of columns that are only read

    def __getitem__(self, rows: Any) -> "Known":
        return Known(self.values[rows], {name: each[:, rows] for name, each in self.limits.items()})


class Rulebook:
    """`bounded` are columns whose cells may be limited by something other than a row's rules."""

    def __init__(self, rules: Sequence[Rule], names: Names, bounded: Iterable[str]) -> None:
        self.variables = {each.name: each for each in names.values() if isinstance(each, Variable)}
        self.skips = [rule for rule in rules if isinstance(rule, Skip)]
        self.gaps = {rule.column for rule in rules if isinstance(rule, Gap)}
        self.asked = {answered(rule.column): self.variables[rule.column] for rule in self.skips}
        for name, variable in self.asked.items():
            self.variables[name] = Variable.answered(variable.column)
        parsed = [(rule, found) for rule in rules if (found := rule.parsed(names))]
        groups = [*(found.names for _, found in parsed), *([name] for name in bounded)]
        self.systems = [
            self._system(group, [pair for pair in parsed if pair[1].names[0] in group])
            for group in connected(groups)
        ]
        # By a modelled column's place: its system, and its place in that.
        self.homes = {
            variable.place: (number, index)
            for number, system in enumerate(self.systems)
            for index, variable in enumerate(system.variables)
            if variable.place is not None
        }

    def __bool__(self) -> bool:
        return bool(self.systems)

    def _system(self, names: set[str], rules: list[tuple[Rule, Parsed]]) -> System:
        """Coarse columns go first: a finer one can then meet the rule, but not the other way."""
        results = {parsed.result for _, parsed in rules}
        factors = set[str]().union(*(parsed.factors for _, parsed in rules))

        def rank(variable: Variable) -> tuple[Any, ...]:
            name = variable.name
            is_plain = not variable.is_closed and name not in factors
            return name not in self.gaps, name in results, is_plain, variable.count, name

        return System(sorted((self.variables[name] for name in names), key=rank), rules)

    @property
    def sequences(self) -> list[list[int]]:
        """Modelled columns that are best drawn in this order."""
        return [
            [each.place for each in system.variables if each.place is not None]
            for system in self.systems
            if system.has_equations
        ]

    def regions(self, known: Known, truth: np.ndarray | None = None) -> "Regions":
        """Rows whose `truth` keeps a rule only loosely are allowed to."""
        parts = []
        for system in self.systems:
            bounds = self._bounds(system, known)
            region = system.region(bounds)
            if truth is not None:
                rows = np.flatnonzero(~region.keeps(self.values_of(system, truth)))
                region[rows] = system.region(bounds[..., rows], lenient=True)
            parts.append(region)
        seen = ~np.isnan(known.values)
        empty = ~seen[:, [self.variables[rule.column].place or 0 for rule in self.skips]]
        return Regions(self, parts, empty & seen.any(1, keepdims=True))

    def values_of(self, system: System, rows: np.ndarray) -> np.ndarray:
        """(variables, n), from rows of the modelled columns."""
        values = np.full((len(system.variables), len(rows)), np.nan)
        for own, variable in zip(values, system.variables, strict=True):
            if variable.place is not None:
                own[:] = rows[:, variable.place]
            elif asked := self.asked.get(variable.name):
                own[~np.isnan(rows[:, asked.place])] = 1
        return values

    def _bounds(self, system: System, known: Known) -> np.ndarray:
        bounds = np.array([self.values_of(system, known.values)] * 2)
        for name in known.limits.keys() & system.index:
            own = bounds[:, system.index[name]]
            own[:] = np.where(np.isnan(own), known.limits[name], own)
        return bounds

    def broken(self, known: Known) -> dict[str, int]:
        """By rule, how many rows' own cells break it."""
        return {
            rule.text: int(count)
            for part in self.regions(known).parts
            for rule, count in zip(part.system.rules, (part.modes == DROPPED).sum(1), strict=True)
            if count and not isinstance(rule, Gap)
        }

    def skipped(self, rows: np.ndarray) -> np.ndarray:
        """The cells that do not apply, in rows of the modelled columns."""
        cells = np.zeros(rows.shape, bool)
        for rule in self.skips:
            gate = self.variables[rule.gate]
            closed = np.isin(gate.tidied(rows[..., gate.place]), rule.values)
            cells[..., self.variables[rule.column].place] |= closed
        return cells


@dataclass(frozen=True)
class Regions:
    """Columns are addressed by their place among those modelled."""

    book: Rulebook
    parts: Sequence[Region]
    empty: np.ndarray  # (n, skips): the rows that leave out each question, but not all

    def __len__(self) -> int:
        return len(self.empty)

    def __getitem__(self, rows: np.ndarray) -> "Regions":
        """A copy of some rows."""
        return replace(self, parts=[part[rows] for part in self.parts], empty=self.empty[rows])

    def home(self, column: int) -> tuple[Region, int]:
        number, index = self.book.homes[column]
        return self.parts[number], index

    def computed(self, rows: np.ndarray) -> np.ndarray:
        """The rows, with the value of each hole that has only one left."""
        rows = rows.copy()
        for part in self.parts:
            _put(rows, np.isnan(rows), part.system, part.settled())
        return rows

    def pieces(self, column: int, rows: np.ndarray) -> Pieces:
        region, index = self.home(column)
        pieces = region.pieces(index, rows)
        return pieces._replace(weights=pieces.weights + self._evidence(column, rows))

    def _evidence(self, column: int, rows: np.ndarray) -> Any:
        """A question left empty speaks for an answer that skips it."""
        weights: Any = 0.0
        for rule, empty in zip(self.book.skips, self.empty[rows].T, strict=True):
            if (gate := self.book.variables[rule.gate]).place == column:
                applies = ~np.isin(np.asarray(gate.candidates), rule.values)
                own = np.outer(empty, applies) * math.log(rule.empty_share)
                weights = np.minimum(weights, own)
        return weights

    def fix(self, column: int, rows: np.ndarray, values: np.ndarray) -> None:
        region, index = self.home(column)
        values = region.system.variables[index].tidied(values)
        region.put(index, rows, values, values)

    def limit(self, column: int, low: np.ndarray, high: np.ndarray) -> bool:
        """Narrows a column's cells wherever their rows allow it. Gives whether any changed."""
        region, index = self.home(column)
        before = region.interval(index)
        low, high = region.system.variables[index].inwards(low, high)
        low, high = np.fmax(low, before[0]), np.fmin(high, before[1])
        rows = np.flatnonzero((low <= high) & ((low > before[0]) | (high < before[1])))
        trial = region[rows]
        possible = trial.put(index, slice(None), low[rows], high[rows])
        region[rows[possible]] = trial[possible]
        return bool(possible.any())

    def keeps(self, rows: np.ndarray) -> np.ndarray:
        """Whether each row of values is possible. A NaN may be anything."""
        kept = [part.keeps(self.book.values_of(part.system, rows)) for part in self.parts]
        return np.all(kept, 0)

    def nearest(self, rows: np.ndarray, chances: Mapping[int, np.ndarray]) -> np.ndarray:
        """Whole rows, moved as little as makes them possible. `chances` are of labels' levels."""
        rows = rows.copy()
        for part in self.parts:
            system = part.system
            values = self.book.values_of(system, rows)
            values[[each.place is None for each in system.variables]] = np.nan
            if len(wrong := np.flatnonzero(~part.keeps(values))):
                weights = {
                    index: np.log(chances[each.place][wrong, : len(each.column.levels)] + 1e-30)
                    for index, each in enumerate(system.variables)
                    if each.place is not None and each.place in chances
                }
                moved = np.full_like(values, np.nan)
                moved[:, wrong] = part[wrong].nearest(values[:, wrong], weights)
                _put(rows, np.ones(rows.shape, bool), system, moved)
        return rows


def _put(rows: np.ndarray, wanted: np.ndarray, system: System, values: np.ndarray) -> None:
    for variable, own in zip(system.variables, values, strict=True):
        if variable.place is not None:
            chosen = wanted[:, variable.place] & ~np.isnan(own)
            rows[chosen, variable.place] = variable.nearest(own[chosen])
