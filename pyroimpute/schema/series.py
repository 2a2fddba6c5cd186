"""One pandas column to float64 numbers and back, in whatever dtype the user has."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from pyroimpute.schema.spelling import dates_of, seconds_of

Level = str | int | float | bool
FORMS = {
    "number": ("integer", "floating", "mixed-integer-float", "decimal"),
    "date": ("datetime64", "datetime", "date"),
    "duration": ("timedelta64", "timedelta"),
    "text": ("string",),
    "nothing": ("empty",),
}


def form_of(observed: pd.Series) -> str:
    """How cells without holes are held: one of `FORMS`, or "label"."""
    if observed.empty:
        return "nothing"
    inferred = types.infer_dtype(observed)
    return next((form for form, kinds in FORMS.items() if inferred in kinds), "label")


def numbers_of(observed: pd.Series, form: str) -> np.ndarray:
    """Dates are seconds since 1970 on their own clock, and durations are seconds."""
    if form == "date":
        dates = pd.to_datetime(
            observed.map(_on_the_clock) if observed.dtype == object else observed
        )
        return seconds_of(dates.dt.tz_localize(None).to_numpy())
    if form == "duration":
        return pd.to_timedelta(observed).dt.total_seconds().to_numpy()
    return observed.to_numpy(float)


def _on_the_clock(date: Any) -> pd.Timestamp:
    return pd.Timestamp(date).tz_localize(None)


def as_held(values: np.ndarray, series: pd.Series, form: str, example: Any) -> Any:
    """Numbers as `series` holds that form. `example` is one of its cells, if it has any."""
    if form == "duration":
        return pd.to_timedelta(values, unit="s").as_unit(getattr(series.array, "unit", "us"))
    if form == "date":
        dates = pd.DatetimeIndex(dates_of(values)).as_unit(getattr(series.array, "unit", "us"))
        if zone := getattr(series.dtype, "tz", getattr(example, "tzinfo", None)):
            return dates.tz_localize(zone, np.ones(len(dates), bool), "shift_forward")
        return dates if example is None or hasattr(example, "hour") else dates.date
    if isinstance(example, Decimal):
        return [Decimal(repr(value)).quantize(example) for value in values.tolist()]
    if types.is_integer_dtype(series.dtype):
        limits = np.iinfo(getattr(series.dtype, "numpy_dtype", series.dtype))
        return (
            values.round().clip(limits.min, np.nextafter(limits.max, 0) + 0.5).astype(limits.dtype)
        )
    if series.dtype == object and isinstance(example, int | np.integer):
        return [int(value) if value.is_integer() else value for value in values.tolist()]
    return values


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


def levels_as_held(levels: Sequence[Level], series: pd.Series, own: Sequence[Any]) -> np.ndarray:
    """Each level as the series itself spells it, among `own`, or else as its dtype holds it."""
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        own, dtype = list(dtype.categories), dtype.categories.dtype
    spelt = {key_of(value): value for value in reversed(own)}

    def held(level: Level) -> Any:
        if (key := key_of(level)) in spelt:
            return spelt[key]
        if types.is_bool_dtype(dtype):
            return key in ("true", "1")
        if types.is_numeric_dtype(dtype) and re.fullmatch(r"-?\d+(\.\d+)?", key):
            return float(key) if "." in key else int(key)
        text = isinstance(dtype, pd.StringDtype) or isinstance(next(iter(own), None), str)
        return str(level) if text else level

    result = np.empty(len(levels), object)
    result[:] = [held(level) for level in levels]
    return result


def with_fills(series: pd.Series, holes: np.ndarray, fills: Any) -> Any:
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
