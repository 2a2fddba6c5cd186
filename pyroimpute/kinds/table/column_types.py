"""The types of column that hold numbers. Each recognises, reads and writes its own cells."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Annotated, Any

import numpy as np
import pandas as pd
from msgspec import Meta
from pandas.api import types

from pyroimpute.config import Bounds
from pyroimpute.errors import InputError
from pyroimpute.kinds.table import meanings
from pyroimpute.kinds.table.censoring import Censored
from pyroimpute.kinds.table.column import (
    Column,
    ColumnData,
    RawColumn,
    Spelling,
    TextStyle,
    form_of,
    refuse_cell,
)
from pyroimpute.kinds.table.labels import LabelColumn, as_tick_box
from pyroimpute.kinds.table.meanings import FEW_LEVELS
from pyroimpute.kinds.table.scale import fit_scale, grid_of
from pyroimpute.kinds.table.spelling import (
    DateSpelling,
    NumberSpelling,
    date_spelling,
    dates_of,
    number_spelling,
    sample_of,
    seconds_of,
)

FEW_ANSWERS = 10
LEAST_WITHIN_BOUNDS = 0.1  # of the values


@dataclass(frozen=True, kw_only=True)
class NumberColumn(Column):
    form = "number"

    spelling: NumberSpelling | None = None  # in training, if its cells were text
    sentinels: Annotated[tuple[float, ...], Meta(max_length=16)] = ()  # codes for no value

    @classmethod
    def recognise(cls, raw: RawColumn) -> Column | None:
        if raw.declared == "categorical":
            return None
        spelling = None
        if raw.form == cls.form:
            values = cls.numbers_of(raw.observed)
            _refuse(raw.name, np.isinf(values), raw.observed, "")
        elif (raw.form == "text" or _is_mixed(raw.observed)) and (parsed := cls._parsed(raw)):
            spelling, values = parsed
        else:
            return None
        if cls is NumberColumn and not (raw.declared or raw.bounds):
            if form := meanings.compact_dates(values):
                dates = DateSpelling(form)
                return DateColumn.of(raw, dates, dates.read(_as_digits(values)))
            if (numbered := meanings.is_id(raw.name, values)) or meanings.is_coded(
                raw.name, values
            ):
                return LabelColumn.recognise(raw, numbered)
        return cls.of(raw, spelling, values)

    @classmethod
    def of(cls, raw: RawColumn, spelling: Any, values: np.ndarray) -> Column:
        sentinels = meanings.sentinels(values, cls.form == "date")
        values = values[~np.isin(values, sentinels)]
        own = cls(**raw.known, type=cls.form, spelling=spelling, sentinels=sentinels)
        usual = meanings.calendar_bounds(raw.name, values) if own.is_numeric else (None, None)
        own = replace(own, bounds=own._checked_bounds(raw.bounds or usual))
        dtype = getattr(raw.series.dtype, "numpy_dtype", raw.series.dtype)
        column = own.fitted(values, single=dtype in (np.float32, np.float16))
        return as_tick_box(column, f"{column.constant:g}", raw)

    @classmethod
    def _parsed(cls, raw: RawColumn) -> tuple[Any, np.ndarray] | None:
        """Its spelling, and the values that are not censored."""
        cells = (raw.observed if raw.form == "text" else raw.observed.map(str)).to_numpy(object)
        numeric = raw.declared == "numeric"
        censored = Censored.of(cells) if cls is NumberColumn else None
        cells = censored.cells if censored else cells
        if not numeric and meanings.are_codes(sample_of(cells)):
            return None
        if not (spelling := cls.spelling_of(cells, raw.name, raw.text)):
            return None
        values = spelling.read(cells)
        if not (wrong := ~np.isfinite(values)).any():
            exact = values[censored.sides == 0] if censored else values
            if censored and not _shows_a_scale(exact, numeric):
                return None
            return spelling, exact
        # A few words among many numbers are slips. Among 0, 1, 2 and 3+ they are a level.
        words = set(cells[wrong])
        rare = wrong.sum() <= max(1, len(cells) / 200) and not re.search(r"\d", "".join(words))
        varied = len(np.unique(values[~wrong])) > max(min(FEW_LEVELS, len(cells) / 3), len(words))
        if numeric or rare or varied or np.isinf(values).any():
            _refuse(raw.name, wrong, raw.observed, f"a {cls.form}")
        return None

    def fitted(self, values: np.ndarray, single: bool = False) -> Column:
        low, high = self.bounds
        every = values
        values = values if low is None else values[values >= low]
        values = values if high is None else values[values <= high]
        if not len(values):
            raise InputError(f"No value of column {self.name!r} lies within its bounds.")
        if len(values) < LEAST_WITHIN_BOUNDS * len(every) or np.ptp(values) == 0 < np.ptp(every):
            raise InputError(
                f"Widen the bounds of column {self.name!r}. Too few values lie within them: "
                f"{len(values):,} of {len(every):,}, and {len(set(values)):,} different."
            )
        column = self
        if self.is_numeric and not (values % 1).any():
            column = replace(self, type="flag" if set(np.unique(values)) == {0, 1} else "integer")
        if np.ptp(values) <= 1e-13 * np.abs(values).max():
            return replace(column, role="constant", constant=float(values[0]))
        return replace(column, role="modelled", scale=fit_scale(values, low, high, single))

    def _checked_bounds(self, bounds: Any) -> Bounds:
        try:
            low, high = (None if bound is None else self.number_of(bound) for bound in bounds)
        except (TypeError, ValueError):
            raise InputError(
                f"The bounds of column {self.name!r} must be a low and a high value, not "
                f"{bounds!r}."
            ) from None
        return low, high

    def read(self, series: pd.Series, holes: np.ndarray, text: TextStyle | None) -> ColumnData:
        spelling = example = limits = None
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiub":
            numbers = np.where(holes, np.nan, series.to_numpy(float))
            _refuse(self.name, np.isinf(numbers), series, "")
            if self._is_compact:
                numbers[~holes] = self.usual_spelling(None).read(_as_digits(numbers[~holes]))
                _refuse(self.name, ~holes & np.isnan(numbers), series, "a date")
            elif not self.is_numeric:
                _refuse(self.name, ~holes, series, f"a {self.form}")
        else:
            observed = series[~holes]
            if isinstance(observed.dtype, pd.CategoricalDtype):
                observed = observed.astype(object)
            example = next(iter(observed[:1]), None)
            numbers = np.full(len(series), np.nan)
            if censored := self._censored(observed, text):
                observed = pd.Series(censored.cells, observed.index)
            spelling, numbers[~holes] = self._read_cells(observed, text)
            if censored:
                limits = np.full((2, len(series)), np.nan)
                limits[:, ~holes] = censored.limits(numbers[~holes], self.scale.step)  # type: ignore[union-attr]
                holes = holes | ~np.isnan(limits[0])
                numbers[holes] = np.nan
            if not text and _is_mixed(series):  # numbers, with text only where it must be
                spelling = example = None

        coded = None
        if codes := self._sentinels_among(numbers):
            coded = np.where(np.isin(numbers, codes), numbers, np.nan)
            numbers[~np.isnan(coded)] = np.nan

        def as_cells(values: np.ndarray) -> Any:
            if self._is_compact and form_of(series.dropna()) == "number":
                digits = np.array(self.usual_spelling(None).write(values, 0), float)
                return NumberColumn.as_held(self, digits, series, example)
            unseen = example is None and series.dtype == object
            held = series.dropna()[:1] if unseen else series[:0]  # under a mask
            is_text = isinstance(series.dtype, pd.StringDtype) or form_of(held) == "text"
            if not (spelling or text or (is_text and not _is_mixed(series))):
                return self.as_held(values, series, example)
            own = spelling or (text and text.found.get(self.name)) or self.usual_spelling(text)
            return np.array(own.write(values, self.decimals), object)

        return ColumnData(
            column=self,
            series=series,
            holes=holes,
            numbers=numbers,
            as_cells=as_cells,
            limits=limits,
            coded=coded,
        )

    def _sentinels_among(self, numbers: np.ndarray) -> list[float]:
        """Training's, and any value like a code that lies far from all that training saw."""
        found = [code for code in self.sentinels if (numbers == code).any()]
        if self.scale:
            low, high = self.scale.knots[0], self.scale.knots[-1]
            far = np.unique(
                numbers[(numbers < 3 * low - 2 * high) | (numbers > 3 * high - 2 * low)]
            )
            coded = (each for each in far.tolist() if abs(each) > 10 and each not in found)
            found += (each for each in coded if meanings.looks_like_code(each, self.form == "date"))
        return found

    @property
    def _is_compact(self) -> bool:
        """Whether it holds dates as whole numbers."""
        return getattr(self.spelling, "format", "") in ("%Y%m%d", "%Y%m")

    def _censored(self, observed: pd.Series, text: TextStyle | None) -> Censored | None:
        if self.role != "modelled" or not self.is_numeric:
            return None
        if text or form_of(observed) == "text":
            return Censored.of(observed.to_numpy(object))
        return Censored.of(observed.map(str).to_numpy(object)) if _is_mixed(observed) else None

    def _read_cells(
        self, observed: pd.Series, text: TextStyle | None
    ) -> tuple[Spelling | None, np.ndarray]:
        form = "text" if text and len(observed) else form_of(observed)
        spelling = None
        if form == "nothing" or (form == "label" and types.infer_dtype(observed) == "boolean"):
            values = np.array(observed.tolist(), float)
        elif form == self.form:
            values = self.numbers_of(observed)
        else:
            cells = (observed if form == "text" else observed.map(str)).to_numpy(object)
            spelling, values = self._read_text(cells, text or TextStyle())
        _refuse(self.name, ~np.isfinite(values), observed, f"a {self.form}")
        return spelling, values

    def _read_text(self, cells: np.ndarray, text: TextStyle) -> tuple[Spelling, np.ndarray]:
        """The spelling of the file's earlier parts goes first."""
        first = text.found.get(self.name, self.trusted_spelling(text))
        if first and np.isfinite(values := first.read(cells)).all():
            return first, values
        usual = self.usual_spelling(text)
        style = replace(text, decimal=getattr(usual, "decimal", None))
        text.found[self.name] = found = self.spelling_of(cells, self.name, style) or usual
        return found, found.read(cells)

    @property
    def decimals(self) -> int | None:
        return self.scale.decimals if self.scale else grid_of(np.array([self.constant]))[0]

    @property
    def is_numeric(self) -> bool:
        return self.form == NumberColumn.form

    # Dates and durations override what follows.

    @staticmethod
    def numbers_of(observed: pd.Series) -> np.ndarray:
        return observed.to_numpy(float)

    def number_of(self, value: Any) -> float:
        return float(value)

    def as_held(self, values: np.ndarray, series: pd.Series, example: Any) -> Any:
        """Numbers as `series` holds them. `example` is one of its cells, if it has any."""
        if isinstance(example, Decimal):
            shown = max(-each.as_tuple().exponent for each in series.dropna()[:1000])
            places = max(0, shown, self.decimals or 0)
            return [Decimal(f"{Decimal(repr(value)):.{places}f}") for value in values.tolist()]
        if types.is_integer_dtype(series.dtype):
            limits = np.iinfo(getattr(series.dtype, "numpy_dtype", series.dtype))
            return (
                values.round()
                .clip(limits.min, np.nextafter(limits.max, 0) + 0.5)
                .astype(limits.dtype)
            )
        if series.dtype == object and isinstance(example, int | np.integer):
            return [int(value) if value.is_integer() else value for value in values.tolist()]
        return values

    @staticmethod
    def spelling_of(cells: np.ndarray, name: str, text: TextStyle) -> Spelling | None:
        return number_spelling(cells, text.decimal or ".")

    def trusted_spelling(self, text: TextStyle) -> Spelling | None:
        """One to try on any table, before looking for that table's own."""
        return None

    def usual_spelling(self, text: TextStyle | None) -> Spelling:
        known = self.spelling or NumberSpelling()
        decimal = text and text.decimal
        return NumberSpelling(decimal) if decimal and decimal != known.decimal else known


@dataclass(frozen=True, kw_only=True)
class DateColumn(NumberColumn):
    """Dates are seconds since 1970, on their own clock."""

    form = "date"

    spelling: DateSpelling | None = None  # type: ignore[assignment]

    @staticmethod
    def numbers_of(observed: pd.Series) -> np.ndarray:
        if observed.dtype == object:  # which may lie beyond the years that nanoseconds reach
            naive = [pd.Timestamp(each).tz_localize(None).to_datetime64() for each in observed]
            return seconds_of(np.array([each.astype("M8[us]") for each in naive]))
        return seconds_of(pd.to_datetime(observed).dt.tz_localize(None).to_numpy())

    def number_of(self, value: Any) -> float:
        return float(self.numbers_of(pd.Series([pd.Timestamp(value)]))[0])

    def as_held(self, values: np.ndarray, series: pd.Series, example: Any) -> Any:
        dates = pd.DatetimeIndex(dates_of(values)).as_unit(getattr(series.array, "unit", "us"))
        if zone := getattr(series.dtype, "tz", getattr(example, "tzinfo", None)):
            return dates.tz_localize(zone, np.ones(len(dates), bool), "shift_forward")
        return dates if example is None or hasattr(example, "hour") else dates.date

    def on_axis(self, numbers: np.ndarray) -> np.ndarray:
        return dates_of(numbers)

    @staticmethod
    def spelling_of(cells: np.ndarray, name: str, text: TextStyle) -> Spelling | None:
        return date_spelling(cells, name, text.day_first)

    def trusted_spelling(self, text: TextStyle) -> Spelling | None:
        """Training's says whether the day comes first."""
        return self.spelling if text.day_first is None else None

    def usual_spelling(self, text: TextStyle | None) -> Spelling:
        whole_days = not (self.scale.step or 1 if self.scale else self.constant) % 86400
        return self.spelling or DateSpelling("%Y-%m-%d" + " %H:%M:%S" * (not whole_days))


class DurationColumn(NumberColumn):
    """Durations are seconds."""

    form = "duration"

    @staticmethod
    def numbers_of(observed: pd.Series) -> np.ndarray:
        return pd.to_timedelta(observed).dt.total_seconds().to_numpy()

    def as_held(self, values: np.ndarray, series: pd.Series, example: Any) -> Any:
        return pd.to_timedelta(values, unit="s").as_unit(getattr(series.array, "unit", "us"))

    @classmethod
    def recognise(cls, raw: RawColumn) -> Column | None:
        return super().recognise(raw) if raw.form == cls.form else None


# The first that recognises a column gets it.
COLUMN_TYPES: list[type[Column]] = [Column, NumberColumn, DateColumn, DurationColumn, LabelColumn]


def _refuse(name: str, wrong: np.ndarray, cells: pd.Series, wanted: str) -> None:
    if wrong.any():
        refuse_cell(name, cells, int(wrong.argmax()), wanted)


def _as_digits(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.int64).astype(str).astype(object)


def _is_mixed(cells: pd.Series) -> bool:
    """Numbers among text, as a spreadsheet holds them."""
    return cells.dtype == object and types.infer_dtype(cells) in ("mixed", "mixed-integer")


def _shows_a_scale(exact: np.ndarray, numeric: bool) -> bool:
    """Beside 0, 1 and 2, a cell such as >2 is one more answer, and not a censored number."""
    distinct = len(np.unique(exact))
    is_answer = distinct <= FEW_ANSWERS and not (exact % 1).any() and len(exact) > 3 * distinct
    return distinct >= 3 and (numeric or not is_answer)
