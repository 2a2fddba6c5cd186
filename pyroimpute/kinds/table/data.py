"""A table's columns as a model records them, and any table read by them and filled."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self
from unicodedata import normalize

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyroimpute.config import TableOptions
from pyroimpute.errors import InputError, NothingToLearnError, printable, some_of
from pyroimpute.kinds.data import Data
from pyroimpute.kinds.table.censoring import with_censored_drawn
from pyroimpute.kinds.table.column import (
    FILLED_ROLES,
    TICK_BOX,
    Column,
    ColumnData,
    RawColumn,
    TextStyle,
)
from pyroimpute.kinds.table.column_types import COLUMN_TYPES
from pyroimpute.kinds.table.features import label_width
from pyroimpute.kinds.table.frames import (
    as_frame,
    is_foreign,
    names_of,
    table_mask,
    with_columns,
    without_blanks,
)
from pyroimpute.kinds.table.rules.rule import Gap, Names, Rule, RunningTotal, Skip
from pyroimpute.kinds.table.rules.rulebook import Known, Rulebook
from pyroimpute.kinds.table.rules.variables import variables_of
from pyroimpute.kinds.table.scale import NumberScale

MAX_COLUMNS = 5000
MAX_TOTAL_LEVELS = 5000
MIN_ROWS = 3
SENTINEL = (
    ". That looks like a code for no value, so it is kept and not used. To fill those cells, give "
    "--missing {} (missing=)."
)

Tally = tuple[str, str, str]  # a notice: the words before a count, the noun after it, and the rest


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


@dataclass(frozen=True)
class FileRows:
    """Rows of a table's file, with how to read them."""

    frame: pd.DataFrame
    text: TextStyle | None = None
    notes: Sequence[str] = ()  # choices made in reading the file
    stretches: pd.DataFrame | None = None  # of neighbouring rows, if `frame` is a random sample
    ndim: ClassVar[int] = 2

    def with_neighbours(self) -> "FileRows":
        return self if self.stretches is None else FileRows(self.stretches, self.text, self.notes)


class TableData(Data):
    """`values` is (n, the filled columns), with NaN in the holes and at labels never seen."""

    def __init__(
        self, schema: ColumnSet, data: Any, missing: Any = None, text: TextStyle | None = None
    ) -> None:
        self.schema = schema
        self.data = data
        self.frame = as_frame(data)
        self.text = text
        self.series = [each for _, each in self.frame.items()]
        self.places = self._places()
        self.masked = table_mask(False if missing is None else missing, self.frame)
        self.columns = []
        for column, place in zip(schema.filled, self.places, strict=True):
            series = self.series[place] if text else without_blanks(self.series[place])
            self.columns.append(
                column.read(series, series.isna().to_numpy() | self.masked[:, place], text)
            )
        self.values = torch.from_numpy(np.stack([each.numbers for each in self.columns], 1))
        self.missing = self.values.isnan()
        self.wanted = np.broadcast_to(True, self.frame.shape)  # the holes to fill
        self.fill_all = False

    def choose(self, where: Any, fill_all: bool) -> None:
        self.wanted = table_mask(True if where is None else where, self.frame, "where=")
        self.fill_all = fill_all

    @property
    def censored(self) -> list[str]:
        return [each.column.name for each in self.columns if each.limits is not None]

    def limits(self) -> dict[str, np.ndarray]:
        """As `Known` has them."""
        return {each.column.name: each.limits for each in self.columns if each.limits is not None}

    def known(self) -> Known:
        return Known(self.schema.as_modelled(self.values).numpy(), self.limits())

    def training_rows(self) -> Tensor:
        """Of the modelled columns, with censored cells drawn, and determined ones computed."""
        values = np.stack(with_censored_drawn(self.columns), 1) if self.censored else self.values
        rows = self.schema.as_modelled(torch.as_tensor(values))
        # Not by a skip: only one of its answers could be filled in so, which would bias them.
        rules = tuple(each for each in self.schema.rules if not isinstance(each, Skip))
        if book := Rulebook(rules, self.schema.rule_names, ()):
            return torch.from_numpy(book.regions(Known(rows.numpy(), {})).computed(rows.numpy()))
        return rows

    def _places(self) -> list[int]:
        """Where each filled column is in the data: by name or, in an array, by position."""
        named = isinstance(self.data, pd.DataFrame) or is_foreign(self.data)
        names = names_of(self.frame) if named else [each.name for each in self.schema.columns]
        if len(names) != len(self.series):
            raise InputError(
                f"The model takes rows of {len(names)} columns, but these have {len(self.series)}."
            )
        wanted = [column.name for column in self.schema.filled]
        places = {name: place for place, name in enumerate(names)}
        # A name that differs only in case will do, unless it is another column's own.
        loose = {name.casefold(): place for name, place in places.items() if name not in wanted}
        places = {
            name: loose[name.casefold()] for name in wanted if name.casefold() in loose
        } | places
        if lacking := [name for name in wanted if name not in places]:
            raise InputError(
                f"The table has no column {some_of(lacking)}, which the model was fitted on. Add "
                "it: it may be empty."
            )
        return [places[name] for name in wanted]

    def scored(self, mask: Any) -> tuple[Tensor, Tensor]:
        holes = table_mask(mask, self.frame)[:, self.places]
        known = torch.from_numpy(~np.transpose([each.holes for each in self.columns]))
        # A label never seen is a code that does not exist.
        labels = torch.tensor([not each.column.scale for each in self.columns])
        events = self.values.masked_fill(known & self.missing & labels, -1)
        if isinstance(self.data, Tensor) and self.data.requires_grad:
            given = self.data.cpu().double()[:, self.places].where(known, 0)
            events = events + (given - given.detach())
        return events, torch.from_numpy(holes)

    def timeline(self) -> tuple[np.ndarray, np.ndarray] | None:
        """If the rows are in time: each one's series, and its time as a plot should place it."""
        return None

    def notices(self, filling: bool) -> list[str]:
        return table_notices(self.strangers(), self.tallies() if filling else {})

    def strangers(self) -> Mapping[str, Sequence[Any]]:
        """By column, the labels that the model never saw."""
        return {each.column.name: each.strangers for each in self.columns if each.strangers}

    def tallies(self) -> dict[Tally, int]:
        """What the user should know of a filling, each with its count."""
        counts: dict[Tally, Any] = {}
        for place in sorted(set(range(len(self.series))) - set(self.places)):
            holes = (self.series[place].isna() | self.masked[:, place]) & self.wanted[:, place]
            name = str(self.frame.columns[place])
            counts[f"Column {name!r} is not in the model, so it keeps its", "hole", "."] = (
                holes.sum()
            )
        book = self.schema.rulebook
        skipped = book.skipped(known.values) if (known := book and self.known()) else None
        for cells, place, origin in zip(
            self.columns, self.places, self.schema.origins, strict=True
        ):
            name, wanted = cells.column.name, self.wanted[:, place]
            coded = (
                cells.series[:0] if cells.coded is None else cells.series[~np.isnan(cells.coded)]
            )
            for code, count in Counter(str(each).strip() for each in coded).items():
                remedy = SENTINEL.format(shlex.quote(code))
                counts[f"Column {name!r} has {code} in", "cell", remedy] = count
            if cells.column.type == TICK_BOX and not self.fill_all:
                key = (
                    f"Column {name!r} looks like a tick box, so it keeps its",
                    "blank",
                    ". --fill-all fills those too.",
                )
                counts[key] = (cells.holes & wanted).sum()
            if cells.limits is not None:
                key = f"Column {name!r} has", "censored value", ", drawn from beyond the limit."
                counts[key] = (~np.isnan(cells.limits[0]) & wanted).sum()
            if skipped is not None and origin is not None and not self.fill_all:
                key = (
                    f"Column {name!r} keeps",
                    "empty cell",
                    " as not applicable. --fill-all fills those too.",
                )
                counts[key] = (skipped[:, origin] & cells.holes & wanted).sum()
        for text, rows in book.broken(known).items() if known else ():
            counts[
                f"The rule {text} is broken by the observed cells of",
                "row",
                ". They stay as they are.",
            ] = rows
        return {key: int(count) for key, count in counts.items() if count}

    def restore_each(self, completions: Iterable[Tensor]) -> Any:
        """Arrays and tensors along a new first axis, and DataFrames in a list."""
        tables = list(map(self.restore, completions))
        if isinstance(tables[0], np.ndarray):
            return np.array(tables, str if tables[0].dtype.kind == "U" else tables[0].dtype)
        return torch.stack(tables) if isinstance(tables[0], Tensor) else tables

    def restore(self, values: Tensor) -> Any:
        changed = {
            place: cells.filled(numbers, self.wanted[:, place])
            for place, cells, numbers in zip(
                self.places, self.columns, values.numpy().T, strict=True
            )
            if cells.holes.any() and (self.fill_all or cells.column.type != TICK_BOX)
        }
        return with_columns(self.data, self.frame, changed)


def table_notices(
    strangers: Mapping[str, Sequence[Any]], tallies: Mapping[Tally, int]
) -> list[str]:
    unknown = [
        f"Column {name!r} has labels that the model never saw: {some_of(labels)}. They are kept, "
        "and not used."
        for name, labels in strangers.items()
    ]
    return unknown + [
        f"{before} {count:,} {noun}{'s' * (count > 1)}{after}"
        for (before, noun, after), count in tallies.items()
    ]
