"""What every type of column has: what a model records of it, and its cells in any one table."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from msgspec import Meta
from pandas.api import types

from pyroimpute.config import Bounds
from pyroimpute.errors import InputError
from pyroimpute.kinds.table.scale import NumberScale
from pyroimpute.kinds.table.spelling import DateSpelling, NumberSpelling

Level = str | int | float | bool
FORMS = {
    "number": ("integer", "floating", "mixed-integer-float", "decimal"),
    "date": ("datetime64", "datetime", "date"),
    "duration": ("timedelta64", "timedelta"),
    "text": ("string",),
    "nothing": ("empty",),
}
FILLED_ROLES = ("modelled", "constant", "copy")
MAX_LEVELS = 1000
TICK_BOX = "tick box"  # the type of a constant column whose blanks mean no

Spelling = NumberSpelling | DateSpelling


@dataclass(frozen=True)
class TextStyle:
    """Says that a table's cells are a text file's, and what its own cells may not make clear."""

    decimal: str | None = None
    day_first: bool | None = None
    found: dict[str, Spelling] = field(default_factory=dict)  # by column, in its earlier parts


@dataclass(frozen=True, kw_only=True)
class RawColumn:
    """A column of the training table, before its type is known."""

    name: str
    series: pd.Series
    declared: str | None  # the option that the user listed it under
    bounds: Bounds | None
    text: TextStyle

    @cached_property
    def observed(self) -> pd.Series:
        observed = self.series[self.series.notna()]
        if self.declared == "numeric" and form_of(observed) == "label":
            return observed.astype(object).map(_as_text)
        return observed

    @cached_property
    def form(self) -> str:
        return form_of(self.observed)

    @property
    def known(self) -> dict[str, Any]:
        """The fields of a `Column` that do not depend on its type."""
        return {"name": self.name, "missing_share": 1 - len(self.observed) / len(self.series)}


@dataclass(frozen=True, kw_only=True)
class Column:
    """Its cells are read as numbers. The networks know it by its `scale`, or else its `levels`.

    A column of this class itself is passed through. Each subclass is a type that can be filled.
    """

    form: ClassVar[str] = "text"  # the class's name in a model file

    name: str
    type: str  # as the summary shows it
    role: str = "passed through"  # or "ignored", "time", "group", or one of FILLED_ROLES
    missing_share: float  # in training
    scale: NumberScale | None = None
    levels: Annotated[tuple[Level, ...], Meta(max_length=MAX_LEVELS)] = ()
    counts: Annotated[tuple[int, ...], Meta(max_length=MAX_LEVELS)] = ()
    constant: float = 0.0
    source: str | None = None  # the column that this is a copy of
    bounds: tuple[float | None, float | None] = (None, None)  # as the user gave them

    @classmethod
    def recognise(cls, raw: RawColumn) -> "Column | None":
        """What to record of the column, or None if it is not of this type."""
        if raw.declared == "ignore":
            return cls(**raw.known, type="any", role="ignored")
        return cls(**raw.known, type="empty") if raw.form == "nothing" else None

    def read(self, series: pd.Series, holes: np.ndarray, text: TextStyle | None) -> "ColumnData":
        raise NotImplementedError

    def fitted(self, values: np.ndarray, single: bool = False) -> "Column":
        """With the scale of these values, which `single` says were held as float32."""
        raise NotImplementedError

    def as_key(self, role: str) -> "Column":
        """As a column that links the rows: it is passed through, and its labels are not kept."""
        return Column(name=self.name, type=self.type, role=role, missing_share=self.missing_share)

    def on_axis(self, numbers: np.ndarray) -> np.ndarray:
        """As a plot should place them."""
        return numbers

    @cached_property
    def codes(self) -> dict[str, int]:
        return {key_of(level): code for code, level in enumerate(self.levels)}

    @property
    def is_numeric(self) -> bool:
        """Whether a file with types would hold its cells as plain numbers."""
        return False


@dataclass(frozen=True, kw_only=True)
class ColumnData:
    """One column of one table. `numbers` is NaN in the holes, and at cells not to be used."""

    column: Column
    series: pd.Series
    holes: np.ndarray
    numbers: np.ndarray
    as_cells: Callable[[np.ndarray], Any]  # from numbers, to cells as this series holds them
    strangers: Sequence[Any] = ()  # the labels never seen
    limits: np.ndarray | None = None  # (2, n): of censored cells, which count as holes, and NaN
    coded: np.ndarray | None = None  # the cells that hold a code for no value, and NaN

    def filled(self, numbers: np.ndarray, wanted: np.ndarray) -> Any:
        """The column's cells, with `numbers` in the `wanted` holes. A NaN leaves one empty."""
        holes = self.holes & wanted
        empty = holes & np.isnan(numbers)
        covers_values = empty.any() and self.series[empty].notna().any()
        series = self.series.mask(empty) if covers_values else self.series
        if not (holes := holes & ~empty).any():
            return series.array
        return _with_fills(series, holes, self.as_cells(numbers[holes]))


def form_of(observed: pd.Series) -> str:
    """How cells without holes are held: one of `FORMS`, or "label"."""
    if observed.empty:
        return "nothing"
    inferred = types.infer_dtype(observed)
    return next((form for form, kinds in FORMS.items() if inferred in kinds), "label")


def level_of(value: Any) -> Level:
    """A label in a form that a model file can hold."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return value if isinstance(value, bool | int | float) else str(value).strip()


def key_of(value: Any) -> str:
    """The same for 3, 3.0 and "3", and for True and "TRUE", so any source matches any model."""
    text = unicodedata.normalize("NFC", str(level_of(value)))
    if text.lower() in ("true", "false"):
        return text.lower()
    return text.partition(".")[0] if re.fullmatch(r"-?\d+\.0+", text) else text


def _with_fills(series: pd.Series, holes: np.ndarray, fills: Any) -> Any:
    """A copy of the series' cells with the holes filled, in its own dtype where that can be."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fO":
        if dtype.kind == "f" and holes.all() and form_of(pd.Series(fills)) != "number":
            return pd.Series(fills).infer_objects().array  # floats only because it had no values
        cells = series.to_numpy(copy=True)
        try:
            cells[holes] = fills if isinstance(fills, np.ndarray) else list(fills)
        except ValueError:  # a label that is no number, among labels that are
            cells = cells.astype(object)
            cells[holes] = fills
        return cells
    array = series.array.copy()
    if isinstance(array, pd.Categorical):
        array = array.add_categories(
            [each for each in pd.unique(np.asarray(fills)) if each not in array.categories]
        )
    array[holes] = fills if isinstance(array, pd.Categorical) else pd.array(fills, dtype)
    return array


def _as_text(value: Any) -> str:
    return str(int(value) if isinstance(value, bool | np.bool_) else value)


def refuse_cell(name: str, cells: pd.Series, place: int, wanted: str) -> None:
    cell = cells.iloc[place]
    where = f"Row {cells.index[place]} of column {name!r}"
    if str(cell).strip().lower().lstrip("+-") in ("inf", "infinity"):
        raise InputError(f"{where} is infinite. Give it a number, or make it missing.")
    raise InputError(
        f"{where} is {level_of(cell)!r}, which is not {wanted} like the rest. Correct it, or "
        "if it means missing say so with --missing. To treat the whole column as labels, fit with "
        "--categorical; to leave it out, with --ignore."
    )
