"""A table's columns and rules, as a model records them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self
from unicodedata import normalize

import numpy as np
import pandas as pd
from torch import Tensor

from pyroimpute.config import TableOptions
from pyroimpute.errors import InputError, NothingToLearnError, printable, some_of
from pyroimpute.kinds.table.censoring import with_censored_drawn
from pyroimpute.kinds.table.column import (
    FILLED_ROLES,
    Column,
    ColumnData,
    RawColumn,
    TextStyle,
)
from pyroimpute.kinds.table.column_types import COLUMN_TYPES
from pyroimpute.kinds.table.features import label_width
from pyroimpute.kinds.table.frames import (
    names_of,
    without_blanks,
)
from pyroimpute.kinds.table.rules.rule import Gap, Names, Rule, RunningTotal
from pyroimpute.kinds.table.rules.rulebook import Rulebook
from pyroimpute.kinds.table.rules.variables import variables_of
from pyroimpute.kinds.table.scale import NumberScale

MAX_COLUMNS = 5000
MAX_TOTAL_LEVELS = 5000
MIN_ROWS = 3


def check_width(names: Sequence[str], declared: dict[str, str]) -> None:
    if (columns := len(names) - list(declared.values()).count("ignore")) > MAX_COLUMNS:
        raise InputError(
            f"The table has {columns:,} columns, over the limit of {MAX_COLUMNS:,}. Split it, or "
            "leave some out with --ignore (ignore=)."
        )


@dataclass(frozen=True, kw_only=True)
class ColumnSet:
    columns: tuple[Column, ...]
    rules: tuple[Rule, ...] = ()
    gaps: tuple[Column, ...] = ()  # one for each `Gap` among the rules

    @classmethod
    def describe(cls, frame: pd.DataFrame, options: TableOptions, text: TextStyle | None) -> Self:
        names = names_of(frame)
        declared = options.declared(names)
        bounds = options.bounds_by_column(names)
        check_width(names, declared)
        if len(frame) < MIN_ROWS:
            raise NothingToLearnError(
                f"The table has {len(frame)} rows, and learning needs at least {MIN_ROWS}. To fill "
                "a few rows, use a model fitted on more."
            )
        style = text or TextStyle(day_first=options.day_first)
        columns = {}
        cells = {}
        for name, (_, series) in zip(names, frame.items(), strict=True):
            series = series if text else without_blanks(series)
            raw = RawColumn(
                name=name,
                series=series,
                declared=declared.get(name),
                bounds=bounds.get(name),
                text=style,
            )
            columns[name] = next(filter(None, (each.recognise(raw) for each in COLUMN_TYPES)))
            if columns[name].role == "modelled":
                cells[name] = columns[name].read(series, series.isna().to_numpy(), text)
        columns |= _related(list(cells.values()))
        found = cls(columns=tuple(columns.values()))
        if not found.modelled:
            raise NothingToLearnError(
                "There is nothing to learn from: every column is empty, constant, an id or free "
                "text. Name the columns to model with --numeric or --categorical."
            )
        if (levels := sum(map(len, found.label_counts))) > MAX_TOTAL_LEVELS:
            raise InputError(
                f"The columns have {levels:,} labels in all, over the limit of "
                f"{MAX_TOTAL_LEVELS:,}. Leave some out with --ignore (ignore=)."
            )
        return found

    @cached_property
    def filled(self) -> list[Column]:
        """The columns whose holes are filled, in the table's order."""
        return [column for column in self.columns if column.role in FILLED_ROLES]

    @cached_property
    def modelled(self) -> list[Column]:
        """In the networks' order: numbers, and then labels by their number of levels."""
        columns = (each for each in (*self.columns, *self.gaps) if each.role == "modelled")
        return sorted(columns, key=lambda column: len(column.levels))

    @property
    def width(self) -> int:
        """The number of features that the networks read of a row."""
        return sum(label_width(len(column.levels)) or 1 for column in self.modelled)

    @property
    def scales(self) -> list[NumberScale]:
        return [column.scale for column in self.modelled if column.scale]

    @property
    def label_counts(self) -> list[tuple[int, ...]]:
        return [column.counts for column in self.modelled if column.levels]

    @cached_property
    def origins(self) -> list[int | None]:
        """For each filled column, its place among the modelled ones, or its source's."""
        places = {column.name: place for place, column in enumerate(self.modelled)}
        return [places.get(column.source or column.name) for column in self.filled]

    def as_modelled(self, events: Tensor) -> Tensor:
        """Events (n, filled columns) as (n, modelled columns). A copy stands in for its source."""
        places = {column.name: place for place, column in enumerate(self.filled)}
        merged = events[:, [places.get(column.name, 0) for column in self.modelled]]
        for place, (column, origin) in enumerate(zip(self.filled, self.origins, strict=True)):
            if column.source:
                own = merged[:, origin].clone()
                merged[:, origin] = own.where(~own.isnan(), events[:, place])
        for rule in (each for each in self.rules if isinstance(each, Gap)):
            later, earlier, gap = (
                self.rulebook.variables[each] for each in (rule.later, rule.earlier, rule.column)
            )
            difference = merged[:, later.place] - merged[:, earlier.place]
            steps = ((difference - gap.origin) / later.step).round() if later.step else None
            merged[:, gap.place] = difference if steps is None else gap.origin + steps * later.step
        return merged

    @property
    def read_columns(self) -> Sequence[Column]:
        """Those that rules may name, though they are not filled."""
        return ()

    @cached_property
    def rule_names(self) -> Names:
        names: dict[str, Any] = variables_of(self.modelled, self.read_columns)
        for column in self.filled:
            if column.source:
                names[column.name] = names[column.source]
            elif column.role == "constant" and column.is_numeric:
                names[column.name] = column.constant
        return names

    @cached_property
    def rulebook(self) -> Rulebook:
        return self.rulebook_with(())

    def rulebook_with(self, censored: Iterable[str]) -> Rulebook:
        totals = [each for each in self.rules if isinstance(each, RunningTotal)]
        bounded = [name for each in totals for name in (each.column, each.increment) if name]
        return Rulebook(self.rules, self.rule_names, [*bounded, *censored])

    @property
    def rule_texts(self) -> list[str]:
        return [rule.text for rule in self.rules if not isinstance(rule, Gap)]

    def __str__(self) -> str:
        modelled = len(self.modelled) - len(self.gaps)
        return f"a table of {len(self.columns)} columns, {modelled} of them modelled"

    def role_of(self, column: Column) -> str:
        return f"copy of {column.source}" if column.source else column.role

    def summary(self) -> pd.DataFrame:
        def described(column: Column) -> tuple[str, str, float]:
            levels = f" ({len(column.levels)})" if column.type == "label" and column.levels else ""
            return column.type + levels, self.role_of(column), column.missing_share

        names = pd.Index([column.name for column in self.columns], dtype=object, name="column")
        rows = list(map(described, self.columns))
        return pd.DataFrame(rows, names, ["type", "role", "missing"], object).astype(
            {"missing": float}
        )

    def summary_lines(self) -> list[str]:
        summary = self.summary()
        rows = [("column", *summary.columns)]
        rows += [(*map(printable, cells), f"{share:.1%}") for *cells, share in summary.itertuples()]
        width, kind, role = (max(len(row[k]) for row in rows) for k in range(3))
        lines = [f"  {a:<{width}}  {b:<{kind}}  {c:<{role}}  {d:>7}" for a, b, c, d in rows]
        rules = [f"  {printable(text)}" for text in self.rule_texts]
        return [*lines, "Filled rows keep these rules:", *rules] if rules else lines

    def doubts(self) -> Iterator[str]:
        """Labels that may be one, typed in two ways."""
        for column in self.modelled:
            alike: dict[str, list[str]] = {}
            for key in column.codes:
                alike.setdefault(normalize("NFKC", key).casefold().rstrip("."), []).append(key)
            if twins := next((keys for keys in alike.values() if len(keys) > 1), None):
                yield f"Column {column.name!r} has {some_of(twins)}, which count as different."


def _related(cells: Sequence[ColumnData]) -> dict[str, Column]:
    """The modelled columns that the others say more about: censored ones, copies and sources."""
    changed = {}
    exact = {each.column.name: each for each in cells if each.limits is None}
    for each, numbers in zip(cells, with_censored_drawn(cells), strict=True):
        if each.limits is not None:
            changed[each.column.name] = each.column.fitted(numbers[~np.isnan(numbers)])
    pairs = [each.column for each in exact.values()], [each.numbers for each in exact.values()]
    for name, source in _copies(*pairs).items():
        copy = exact[name].column
        changed[name] = replace(copy, role="copy", source=source)
        if copy.bounds != (None, None):
            column, numbers = changed.get(source, exact[source].column), exact[source].numbers
            lows, highs = (
                [b for b in side if b is not None]
                for side in zip(copy.bounds, column.bounds, strict=True)
            )
            bounds = max(lows, default=None), min(highs, default=None)
            changed[source] = replace(column, bounds=bounds).fitted(numbers[~np.isnan(numbers)])
    return changed


def _copies(columns: Sequence[Column], numbers: Sequence[np.ndarray]) -> dict[str, str]:
    """For each modelled column that repeats an earlier one wherever both have a value, that one."""
    found: dict[str, str] = {}
    heads = np.array([each[:200] for each in numbers])
    for index, column in enumerate(columns):
        for earlier in np.flatnonzero(~(np.abs(heads[:index] - heads[index]) > 0).any(1)).tolist():
            other = columns[earlier]
            both = ~np.isnan(numbers[index] + numbers[earlier])
            shared = numbers[index][both]
            if other.name in found or other.levels != column.levels or not len(shared):
                continue
            # Two rare flags can agree by chance, so the agreement must be on varied values.
            varied = len(shared) - np.unique(shared, return_counts=True)[1].max() >= 5
            if varied and (shared == numbers[earlier][both]).all():
                found[column.name] = other.name
                break
    return found
