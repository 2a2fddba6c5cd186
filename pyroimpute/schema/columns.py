"""What a model records about one column, and how it reads and fills that column in any table."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyroimpute.errors import InputError
from pyroimpute.schema import series as held
from pyroimpute.schema.scale import NumberScale, grid_of
from pyroimpute.schema.series import Level
from pyroimpute.schema.spelling import DateSpelling, NumberSpelling, date_spelling, number_spelling

Spelling = NumberSpelling | DateSpelling
FILLED_ROLES = ("modelled", "constant", "copy")


@dataclass(frozen=True)
class Column:
    """Its cells are read as numbers: a label as its place in `levels`, a date as seconds."""

    name: str
    type: str  # number, integer, flag, label, date, duration, id, text or empty
    role: str  # one of FILLED_ROLES, "passed through" or "ignored"
    missing_share: float  # in training
    scale: NumberScale | None = None
    levels: tuple[Level, ...] = ()
    counts: tuple[int, ...] = ()
    constant: float = 0.0
    source: str | None = None  # the column that this is a copy of
    spelling: Spelling | None = None  # in training, if its cells were text

    @classmethod
    def from_settings(cls, saved: dict[str, Any]) -> "Column":
        def frozen(fields: dict[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}

        scale, spelling = saved["scale"], saved["spelling"]
        form = DateSpelling if saved["type"] == "date" else NumberSpelling
        parts: dict[str, Any] = {
            "scale": scale and NumberScale(**frozen(scale)),
            "spelling": spelling and form(**spelling),
        }
        return cls(**frozen(saved) | parts)

    @cached_property
    def codes(self) -> dict[str, int]:
        return {held.key_of(level): code for code, level in enumerate(self.levels)}

    @property
    def is_numeric(self) -> bool:
        return self.type in ("number", "integer", "flag") and not self.levels

    @property
    def decimals(self) -> int | None:
        return self.scale.decimals if self.scale else grid_of(np.array([self.constant]))[0]


class Cells:
    """One column of one table. `numbers` is NaN in the holes, and at labels never seen."""

    def __init__(
        self, column: Column, series: pd.Series, text: "TextStyle | None", masked: Any = False
    ) -> None:
        self.column, self.series, self.text = column, series, text
        self.holes = series.isna().to_numpy() | masked
        self.spelling: Spelling | None = None
        self.strangers: list[Any] = []
        self.numbers = np.full(len(series), np.nan)
        if column.levels:
            places, distinct = pd.factorize(series[~self.holes] if np.any(masked) else series)
            self.own = list(distinct)
            codes = [column.codes.get(held.key_of(label), np.nan) for label in self.own]
            self.numbers[~self.holes] = np.array(codes, float)[places[places >= 0]]
            self.strangers = [self.own[place] for place in np.flatnonzero(np.isnan(codes))]
        elif isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiub":
            self.example = None
            self.numbers = np.where(self.holes, np.nan, series.to_numpy(float))
            self._refuse(np.isinf(self.numbers), series, "")
            if column.type in ("date", "duration"):
                self._refuse(~self.holes, series, f"a {column.type}")
        else:
            self.numbers[~self.holes] = self._read(series[~self.holes])

    def _read(self, observed: pd.Series) -> np.ndarray:
        if isinstance(observed.dtype, pd.CategoricalDtype):
            observed = observed.astype(object)
        form = "text" if self.text and len(observed) else held.form_of(observed)
        self.example = next(iter(observed[:1]), None)
        wanted = self.column.type if self.column.type in ("date", "duration") else "number"
        if form in (wanted, "nothing"):
            values = held.numbers_of(observed, form)
        elif form == "label" and pd.api.types.infer_dtype(observed) == "boolean":
            values = observed.to_numpy(float)
        else:
            cells = (observed if form == "text" else observed.map(str)).to_numpy(object)
            self.spelling, values = self._spelt(cells)
        self._refuse(~np.isfinite(values), observed, f"a {wanted}")
        return values

    def _spelt(self, cells: np.ndarray) -> tuple[Spelling, np.ndarray]:
        """The file's earlier spelling goes first, or training's, which says if the day leads."""
        earlier, day_first = (self.text.found, self.text.day_first) if self.text else ({}, None)
        known = self.column.spelling if self.column.type == "date" and day_first is None else None
        first = earlier.get(self.column.name, known)
        if first and np.isfinite(values := first.read(cells)).all():
            return first, values
        if self.column.type == "date":
            found: Spelling | None = date_spelling(cells, self.column.name, day_first)
        else:
            found = number_spelling(cells, self._usual_numbers.decimal)
        earlier[self.column.name] = found = found or self._usual_spelling
        return found, found.read(cells)

    @property
    def _usual_numbers(self) -> NumberSpelling:
        known = self.column.spelling
        known = known if isinstance(known, NumberSpelling) else NumberSpelling()
        decimal = self.text and self.text.decimal
        return NumberSpelling(decimal) if decimal and decimal != known.decimal else known

    @property
    def _usual_spelling(self) -> Spelling:
        if self.column.type != "date":
            return self._usual_numbers
        scale = self.column.scale
        whole_days = not (scale.step or 1 if scale else self.column.constant) % 86400
        return self.column.spelling or DateSpelling("%Y-%m-%d" + " %H:%M:%S" * (not whole_days))

    def _refuse(self, wrong: np.ndarray, cells: pd.Series, wanted: str) -> None:
        if wrong.any():
            refuse_cell(self.column.name, cells, int(wrong.argmax()), wanted)

    def filled(self, numbers: np.ndarray) -> Any:
        """The column's cells, with `numbers` in the holes."""
        series, column = self.series, self.column
        if not len(numbers):
            return series.array.copy()
        if column.levels:
            levels = held.levels_as_held(column.levels, series, self.own)
            levels = np.array(list(map(str, levels)), object) if self.text else levels
            fills = levels[numbers.astype(int)]
        elif self.spelling or self.text or isinstance(series.dtype, pd.StringDtype):
            earlier = self.text.found.get(column.name) if self.text else None
            spelling = self.spelling or earlier or self._usual_spelling
            fills = np.array(spelling.write(numbers, column.decimals), object)
        else:
            fills = held.as_held(numbers, series, column.type, self.example)
        return held.with_fills(series, self.holes, fills)


@dataclass(frozen=True)
class TextStyle:
    """Says that a table's cells are a text file's, and what its own cells may not make clear."""

    decimal: str | None = None
    day_first: bool | None = None
    found: dict[str, Spelling] = field(default_factory=dict)  # by column, in its earlier parts


def refuse_cell(name: str, cells: pd.Series, place: int, wanted: str) -> None:
    cell, where = cells.iloc[place], f"Row {cells.index[place]} of column {name!r}"
    if str(cell).strip().lower().lstrip("+-") in ("inf", "infinity"):
        raise InputError(f"{where} is infinite. Give it a number, or make it missing.")
    raise InputError(
        f"{where} is {held.level_of(cell)!r}, which is not {wanted} like the rest. Correct it, or "
        "if it means missing say so with --missing. To treat the whole column as labels, fit with "
        "--categorical; to leave it out, with --ignore."
    )
