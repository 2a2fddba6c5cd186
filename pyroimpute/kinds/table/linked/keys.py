"""The columns that link a table's rows: finding them, and reading them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from pyroimpute.config import TableOptions, column_name, columns_named
from pyroimpute.errors import InputError, some_of
from pyroimpute.kinds.table.column import Column, RawColumn, TextStyle, key_of
from pyroimpute.kinds.table.column_set import ColumnSet
from pyroimpute.kinds.table.column_types import DateColumn, DurationColumn, NumberColumn
from pyroimpute.kinds.table.data import FileRows
from pyroimpute.kinds.table.linked.context import DAY
from pyroimpute.kinds.table.linked.links import Links
from pyroimpute.kinds.table.meanings import ID_NAME, named
from pyroimpute.kinds.table.spelling import seconds_of


def _named(words: str) -> re.Pattern[str]:
    return named(f"(?:{words})s?")


TIME_NAME = _named(
    "t|ts|time|timestamp|datetime|date|epoch|second|sec|minute|hour|hr|day|week|month|quarter|year|yr|"
    "visit|wave|occasion|session|period|step|cycle|frame|tick|trial|round|age"
)
GROUP_NAME = _named(
    "school|class|classroom|site|centre|center|clinic|hospital|subject|subj|patient|person|participant|"
    "pupil|student|child|household|family|cluster|station|sensor|device|firm|company|country|county|"
    "district|village|farm|herd|litter|batch|plot|store|customer|user|team|group|unit"
)
AGE_NAME = _named("age")  # a time only for someone who is followed
HOUR_NAME = _named("hour|hr")
# A date may be in a column for each of these. Those that it lacks have these values.
CALENDAR = {"year": 2000, "month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0}
INDEX = "index"  # the name of a DataFrame's, if it has none
SEARCHED_ROWS = 200_000
SEARCHED_COLUMNS = 40
MOST_WIDTH = 300  # features, with a label's levels counted apart
TREND_KNOTS = 16
MOST_CANDIDATES = 5
LEAST_GROUPS = 8
LEAST_RUNS = 20
LEAST_ROWS = 30
MOST_UNKNOWN = 0.1  # of a column that is to be found as a key
# Neighbours must agree this much in some column, and by this many standard errors.
LEAST_CORRELATION = 0.12
LEAST_EVIDENCE = 4.5
RUNNING_TOTAL_GAIN = 20.0  # nats


@dataclass(frozen=True)
class Keys:
    time: tuple[Column, ...] = ()  # a moment; a date and a time of day; or some of `CALENDAR`
    groups: tuple[str, ...] = ()  # from the outermost level

    def __bool__(self) -> bool:
        return bool(self.time or self.groups)

    @property
    def is_calendar(self) -> bool:
        names = {each.name.casefold() for each in self.time if each.is_numeric}
        return len(names) == len(self.time) > 1 and "month" in names and names <= CALENDAR.keys()

    @property
    def is_dated(self) -> bool:
        return self.is_calendar or self.time[0].form == "date"

    def __str__(self) -> str:
        time = " and ".join(repr(each.name) for each in self.time)
        groups = " within ".join(map(repr, reversed(self.groups)))
        return ", ".join(
            [f"in time by {time}"] * bool(time) + [f"in groups by {groups}"] * bool(groups)
        )


class KeyReader:
    """A key is a column of the frame, or a level of its index."""

    def __init__(self, frame: pd.DataFrame, text: TextStyle | None) -> None:
        self.text = text
        self.rows = len(frame)
        self.series = {}
        for level, name in enumerate(frame.index.names):
            values = frame.index.get_level_values(level)
            values = values.to_timestamp() if isinstance(values, pd.PeriodIndex) else values
            if name is not None or values.dtype.kind in "Mm":
                self.series[INDEX if name is None else column_name(name)] = pd.Series(values)
        self.series |= {column_name(name): each for name, each in frame.items()}
        self._read: dict[Any, np.ndarray] = {}

    def links(self, keys: Keys) -> Links:
        """A row with no time goes between its neighbours if those are in order, or else alone."""
        groups = [self.codes(name) for name in keys.groups] or [np.zeros(self.rows, int)]
        time = self.time(keys)
        if (unknown := np.isnan(time)).any():
            series = pd.Series(time).groupby(groups)
            around = pd.concat([series.ffill(), series.bfill()], axis=1)
            steps = around[0].groupby(groups).diff()
            in_order = min((steps < 0).mean(), (steps > 0).mean()) < 0.01
            time = around.mean(axis=1).fillna(0).to_numpy()
            groups[-1] = np.where(unknown & ~in_order, -1, groups[-1])
        return Links.of(groups, time)

    def time(self, keys: Keys) -> np.ndarray:
        if keys.is_calendar:
            parts = pd.DataFrame(
                CALENDAR | {each.name.casefold(): self.numbers(each) for each in keys.time}
            )
            return seconds_of(pd.to_datetime(parts, errors="coerce").to_numpy())
        total = np.zeros(self.rows)
        for place, column in enumerate(keys.time):
            numbers = self.numbers(column)
            if place:  # a time of day
                numbers = 3600 * numbers if column.is_numeric else numbers % DAY
            total = total + numbers
        return total

    def numbers(self, column: Column) -> np.ndarray:
        if (key := (column.name, "numbers")) not in self._read:
            series = self._series(column.name, "time")
            self._read[key] = column.read(series, series.isna().to_numpy(), self.text).numbers
        return self._read[key]

    def codes(self, name: str) -> np.ndarray:
        """By the ids' own order, so that the rows' order does not matter. A hole has -1."""
        if name not in self._read:
            places, distinct = pd.factorize(self._series(name, "group"))
            ranks = np.unique(list(map(key_of, distinct)), return_inverse=True)[1]
            self._read[name] = np.append(ranks, -1)[places]
        return self._read[name]

    def _series(self, name: str, role: str) -> pd.Series:
        loose = {each.casefold(): each for each in self.series}
        if (found := name if name in self.series else loose.get(name.casefold())) is None:
            raise InputError(f"The table has no column {name!r}, which is the rows' {role}.")
        return self.series[found]


def find_keys(rows: FileRows, columns: ColumnSet, options: TableOptions) -> Keys:
    """Those given, and otherwise those under which neighbours best predict each other's cells."""
    if columns.width > MOST_WIDTH:
        if options.time or options.group:
            raise InputError(
                f"Rows in time or in groups may have {MOST_WIDTH} numbers and labels' levels, but "
                f"these have {columns.width:,}. Leave some columns out with --ignore (ignore=)."
            )
        return Keys()
    reader = KeyReader(rows.frame.iloc[:SEARCHED_ROWS], rows.text)
    search = _Search(reader, columns, options)
    times = search.given_time() if options.time is not None else [(), *search.times()]
    groups = search.given_groups() if options.group is not None else [(), *search.groups(times)]
    keys = Keys(times[0], groups[0])
    if len(times) * len(groups) == 1 or reader.rows < LEAST_ROWS:
        return keys
    gains = {
        Keys(time, group): search.gain(Keys(time, group)) for time in times for group in groups
    }
    # Of those that do about equally well, the one that says most.
    good = [each for each, gain in gains.items() if gain > 0 and gain >= 0.7 * max(gains.values())]
    keys = max(
        good, key=lambda each: (bool(each.time), bool(each.groups), gains[each]), default=keys
    )
    return search.with_outer_groups(keys) if options.group is None and keys.groups else keys


class _Search:
    def __init__(self, reader: KeyReader, columns: ColumnSet, options: TableOptions) -> None:
        self.reader = reader
        self.options = options
        self.columns = {column.name: column for column in columns.columns}
        self.names = list(reader.series)
        # A column that the user has said something about is not taken for a key.
        declared = options.declared(list(self.columns)) | options.bounds_by_column(
            list(self.columns)
        )
        self.free = [
            name
            for name, series in reader.series.items()
            if name not in declared and series.isna().mean() <= MOST_UNKNOWN
        ]
        modelled = columns.modelled
        self.evidence = modelled[:: 1 + len(modelled) // SEARCHED_COLUMNS]
        self._ranks: dict[str, np.ndarray] = {}

    def given_time(self) -> list[tuple[Column, ...]]:
        names = columns_named("time", self.options.time or (), self.names)
        columns = [self._as_time(name) for name in names]
        time = tuple(filter(None, columns))
        if None in columns or (len(time) > 2 and not Keys(time).is_calendar):
            raise InputError(
                "The time must be one column of dates or numbers, or a date and a time of day, "
                f"not {some_of(names)}."
            )
        return [time]

    def given_groups(self) -> list[tuple[str, ...]]:
        names = columns_named("group", self.options.group or (), self.names)
        return [self._nested(names)]

    def _nested(self, names: Sequence[str]) -> tuple[str, ...]:
        """From the outermost. Of two whose ids say nothing of each other, the earlier is."""

        def depth(name: str) -> int:
            own = self.reader.codes(name)
            return sum(
                _repeats([own, self.reader.codes(other)]) == _repeats([own]) for other in names
            )

        return tuple(sorted(names, key=depth))

    def times(self) -> list[tuple[Column, ...]]:
        dated = [name for name in self.free if self._form(name) in ("date", "duration", INDEX)]
        timed = [
            name for name in self.free if TIME_NAME.search(name) and self._form(name) != "label"
        ]
        names = list(dict.fromkeys(dated + timed))[:MOST_CANDIDATES]
        columns = [column for name in names if (column := self._as_time(name))]
        parts = (self._as_time(name) for name in self.free if name.casefold() in CALENDAR)
        if not dated and Keys(calendar := tuple(filter(None, parts))).is_calendar:
            return [calendar]
        clocks = [column for column in columns if self._is_clock(column)]
        days = [
            column
            for column in columns
            if column.form == "date" and not np.nansum(self.reader.numbers(column) % DAY)
        ]
        return [(day, clock) for day in days for clock in clocks] + [
            (each,) for each in columns if each not in clocks or not days
        ]

    def groups(self, times: Sequence[tuple[Column, ...]]) -> Iterator[tuple[str, ...]]:
        """Ids that repeat, and whatever else sets apart rows of one time."""
        timed = {column.name for time in times for column in time}
        names = [name for name in self.free if name not in timed and self._could_be_group(name)]
        names = sorted(names, key=lambda name: not self._is_id(name))[: 2 * MOST_CANDIDATES]
        clocks = [self.reader.time(Keys(time)) for time in times if time]
        clocks = [each for each in clocks if _repeats([each]) > 0.2]
        for size in (1, 2):
            for chosen in combinations(
                sorted(names, key=lambda name: self.reader.codes(name).max()), size
            ):
                codes = [self.reader.codes(name) for name in chosen]
                if _repeats(codes) < 0.3 or (size > 1 and _repeats(codes) == _repeats(codes[1:])):
                    continue
                many = (
                    all(map(self._is_id, chosen))
                    and max(each.max() for each in codes) + 1 >= LEAST_GROUPS
                )
                apart = any(
                    _repeats([*codes, clock])
                    < 0.02
                    <= min(_repeats([each, clock]) + (size == 1) for each in codes)
                    for clock in clocks
                )
                if many or apart:
                    yield self._nested(
                        sorted(chosen, key=lambda name: -self.gain(Keys((), (name,))))
                    )

    def with_outer_groups(self, keys: Keys) -> Keys:
        """With any ids under which those groups are nested, and that say something more."""
        inner = [self.reader.codes(name) for name in keys.groups]
        for name in self.free:
            if name in keys.groups or not (self._could_be_group(name) and self._is_id(name)):
                continue
            own = self.reader.codes(name)
            nested = _repeats([*inner, own]) == _repeats(inner) < _repeats([own])
            if nested and own.max() + 1 >= LEAST_GROUPS:
                keys = replace(keys, groups=self._nested([name, *keys.groups]))
        return keys

    def gain(self, keys: Keys) -> float:
        """In nats, from predicting each seen cell by the one before it in its series.

        What a smooth function of the time explains does not count, since a column can say that.
        """
        if not keys:
            return 0.0
        if not keys.groups and self.options.time is None and AGE_NAME.search(keys.time[0].name):
            return 0.0
        links = self.reader.links(keys)
        order, series, time = (each.numpy() for each in (links.rows, links.series, links.time))
        if keys.time and (_repeats([series, time]) > 0.5 or _repeats([series]) < 0.3):
            return 0.0
        # Rows of one time are shuffled, since their order in the table may say something else.
        order = order[np.lexsort((np.random.default_rng(0).random(len(order)), time, series))]
        # A table may only be sorted by a number, so that is treated as a time is.
        along = time if keys.time else self._amounts(keys.groups[-1])[order]
        ranks = pd.Series(along).rank(na_option="top").to_numpy() / len(time)
        knots = np.linspace(0, 1, min(TREND_KNOTS, 2 + len(np.unique(along)) // 12))
        trend = (1 - np.abs(ranks[:, None] - knots) / knots[1]).clip(min=0)
        total = 0.0
        for column in self.evidence:
            if column.name in keys.groups or column.name in (each.name for each in keys.time):
                continue
            if keys.time and not keys.groups and self._runs_up(column, order, time):
                total += RUNNING_TOTAL_GAIN
                continue
            values = self._ranked(column)[order]
            if (seen := ~np.isnan(values)).sum() < LEAST_ROWS // 2:
                continue
            rest = values[seen] - trend[seen] @ np.linalg.lstsq(trend[seen], values[seen])[0]
            joined = np.diff(series[seen]) == 0
            # A column that only rises or falls is the time in other units.
            if joined.sum() < 5 or (keys.time and not keys.groups and _is_monotone(values[seen])):
                continue
            correlation = min(0.95, (rest[1:] * rest[:-1])[joined].mean() / (rest.var() + 1e-9))
            if correlation > max(LEAST_CORRELATION, LEAST_EVIDENCE / joined.sum() ** 0.5):
                total -= joined.sum() * np.log1p(-(correlation**2)) / 2
        return total

    def _runs_up(self, column: Column, order: np.ndarray, time: np.ndarray) -> bool:
        """Whether it is a running total: it only rises or falls, but not as a clock does."""
        if not column.is_numeric or TIME_NAME.search(column.name):
            return False
        values = self.reader.numbers(column)[order]
        rows = np.flatnonzero(~np.isnan(values))
        moves = np.diff(values[rows])
        rises, falls = sorted([(moves > 0).sum(), (moves < 0).sum()], reverse=True)
        if rises < LEAST_ROWS or falls > 0.01 * rises:
            return False
        rates = (moves / np.diff(each).clip(min=1e-9) for each in (rows, time[rows]))
        return all(
            np.ptp(np.quantile(each, [0.1, 0.9])) > 0.1 * np.abs(np.median(each)) for each in rates
        )

    def _amounts(self, name: str) -> np.ndarray:
        column = self.columns.get(name)
        return (
            self.reader.numbers(column)
            if column and column.scale and not GROUP_NAME.search(name)
            else np.zeros(self.reader.rows)
        )

    def _ranked(self, column: Column) -> np.ndarray:
        if column.name not in self._ranks:
            self._ranks[column.name] = (
                pd.Series(self.reader.numbers(column)).rank(pct=True).to_numpy()
            )
        return self._ranks[column.name]

    def _form(self, name: str) -> str:
        if hasattr(next(iter(self.reader.series[name].dropna()[:1]), None), "hour"):
            return "date"
        return self.columns[name].form if name in self.columns else INDEX

    def _as_time(self, name: str) -> Column | None:
        known = self.columns.get(name)
        if known and known.scale:
            return known
        series = self.reader.series[name]
        if series.dtype == object and hasattr(next(iter(series.dropna()), None), "hour"):
            series = series.map(str, na_action="ignore")  # times of day
        style = self.reader.text or TextStyle(day_first=self.options.day_first)
        raw = RawColumn(name=name, series=series, declared="time", bounds=None, text=style)
        return next(
            filter(
                None, (each.recognise(raw) for each in (NumberColumn, DateColumn, DurationColumn))
            ),
            None,
        )

    def _is_clock(self, column: Column) -> bool:
        numbers = self.reader.numbers(column)
        if column.is_numeric:
            return (
                bool(HOUR_NAME.search(column.name))
                and 0 <= np.nanmin(numbers) <= np.nanmax(numbers) <= 24
            )
        return bool(np.nanmax(numbers) - np.nanmin(numbers) < DAY and np.nanmax(numbers) < DAY)

    def _is_id(self, name: str) -> bool:
        column = self.columns.get(name)
        if (
            not column
            or column.role == "passed through"
            or ID_NAME.search(name)
            or GROUP_NAME.search(name)
        ):
            return True
        # Many values, each in one run of rows of about one length, are ids under any name.
        codes = self.reader.codes(name)
        if codes.min() < 0 or not LEAST_RUNS <= np.count_nonzero(np.diff(codes)) == codes.max():
            return False
        sizes = np.bincount(codes)
        return bool(sizes.max() < 6 * np.median(sizes)) and self.gain(Keys((), (name,))) > 0

    def _could_be_group(self, name: str) -> bool:
        column = self.columns.get(name)
        if (
            column
            and (column.scale or column.role == "constant")
            and column.type not in ("integer", "flag")
        ):
            return False
        try:
            codes = self.reader.codes(name)
        except (TypeError, NotImplementedError):  # lists and the like
            return False
        return codes.max() > 0 and _repeats([codes]) >= 0.3


def _repeats(keys: Sequence[np.ndarray]) -> float:
    """The share of rows whose keys an earlier row has."""
    return float(pd.DataFrame(dict(enumerate(keys))).duplicated().mean())


def _is_monotone(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())
