"""The kinds of rule, as a model file records them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from pyroimpute.kinds.table.column import MAX_LEVELS
from pyroimpute.kinds.table.rules.expressions import Cell, Lookup, Sum, Within
from pyroimpute.kinds.table.rules.parser import Parsed, parse
from pyroimpute.kinds.table.rules.variables import Variable, answered

Values = Annotated[tuple[float, ...], Meta(min_length=1, max_length=MAX_LEVELS)]
Ends = Annotated[tuple[float | None, ...], Meta(max_length=MAX_LEVELS)]  # None is open
Names = Mapping[str, Variable | float]


@dataclass(frozen=True, kw_only=True)
class Rule:
    """One of this class itself is its text, parsed."""

    form: ClassVar[str] = "formula"  # the class's name in a model file

    text: str
    rounded: bool = False  # its rows keep it only if every cell may have been rounded
    approximate: bool = False  # most of them need that, so it computes only its result exactly

    def parsed(self, names: Names) -> Parsed | None:
        """What it asks of each row by itself."""
        return parse(self.text, names)


@dataclass(frozen=True, kw_only=True)
class Cases(Rule):
    """Each value of `key` allows an interval of `other`: one label, or a band of numbers."""

    form = "cases"

    key: str
    other: str
    values: Values
    lows: Ends
    highs: Ends

    def parsed(self, names: Names) -> Parsed:
        lows = np.nan_to_num(np.array(self.lows, float), nan=-np.inf)
        highs = np.nan_to_num(np.array(self.highs, float), nan=np.inf)
        return _lookup(Lookup(self.key, self.other, np.array(self.values), lows, highs))


@dataclass(frozen=True, kw_only=True)
class Skip(Rule):
    """A column does not apply where `gate` has one of these `values`."""

    form = "skip"

    column: str
    gate: str
    values: Values
    empty_share: float  # of the rows where it does apply

    def parsed(self, names: Names) -> Parsed:
        gate = names[self.gate]
        assert isinstance(gate, Variable) and gate.candidates is not None
        applies = ~np.isin(gate.candidates, self.values)
        values = gate.candidates
        return _lookup(
            Lookup(self.gate, answered(self.column), values, 0.0 * values, 1.0 * applies)
        )


@dataclass(frozen=True, kw_only=True)
class Gap(Rule):
    """`column` is `later` less `earlier`. It is modelled, though the table does not have it."""

    form = "gap"

    column: str
    later: str
    earlier: str

    def parsed(self, names: Names) -> Parsed:
        later, earlier, gap = (
            Cell(name, rounding=(0, 0)) for name in (self.later, self.earlier, self.column)
        )
        condition = Within(Sum(Sum(later, earlier, True), gap, True), 0, 0)
        return Parsed(condition, (self.later, self.earlier, self.column), None, True, frozenset())


@dataclass(frozen=True, kw_only=True)
class RunningTotal(Rule):
    """Along each series `column` moves by `sign` times `increment`, or else only in that way."""

    form = "running total"

    column: str
    sign: int
    increment: str | None = None

    def parsed(self, names: Names) -> None:
        return None


RULE_TYPES: list[type[Rule]] = [Rule, Cases, Skip, Gap, RunningTotal]


def _lookup(lookup: Lookup) -> Parsed:
    return Parsed(lookup, (lookup.key, lookup.other), None, False, frozenset([lookup.key]))
