"""Telling from its cells what a column is."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyroimpute.errors import InputError
from pyroimpute.schema import series as held
from pyroimpute.schema.columns import Column, Spelling, TextStyle, refuse_cell
from pyroimpute.schema.overrides import Bounds
from pyroimpute.schema.scale import fit_scale
from pyroimpute.schema.spelling import date_spelling, number_spelling, sample_of

MAX_LEVELS = 1000
ID_NAME = re.compile(r"(?:^|[\W_])(?i:id|uuid|guid)(?:$|[\W_])|[a-z](?:Id|ID)$|^(?:Unnamed: 0)?$")
TEXT_NAME = re.compile(r"name|comment|note|text|descr|title|address|mail|phone|url", re.IGNORECASE)
FEW_LEVELS = 20


def recognise(
    name: str, series: pd.Series, said: str | None, bounds: Bounds | None, text: TextStyle
) -> Column:
    observed = series[series.notna()]
    passed = Column(name, "text", "passed through", 1 - len(observed) / len(series))
    if said == "ignore":
        return replace(passed, type="any", role="ignored")
    if (form := held.form_of(observed)) == "nothing":
        return replace(passed, type="empty")
    if said == "numeric" and form == "label":
        observed, form = observed.astype(object).map(_as_text), "text"
    values, spelling = None, None
    if said != "categorical" and form == "text":
        values, spelling, form = _read_text(name, observed, said == "numeric", text)
    elif said != "categorical" and form != "label":
        values = held.numbers_of(observed, form)
        if np.isinf(values).any():
            refuse_cell(name, observed, int(np.isinf(values).argmax()), "")
    if values is not None and (said or bounds or form != "number" or not _is_id(name, values)):
        single = getattr(series.dtype, "numpy_dtype", series.dtype) in (np.float32, np.float16)
        return _numbers(replace(passed, type=form, spelling=spelling), values, bounds, single)
    if bounds:
        raise InputError(f"Column {name!r} holds labels, so it cannot have bounds.")
    return _labels(passed, observed, said == "categorical", counted=values is not None)


def _as_text(value: Any) -> str:
    return str(int(value) if isinstance(value, bool | np.bool_) else value)


def _read_text(
    name: str, observed: pd.Series, numeric: bool, text: TextStyle
) -> tuple[np.ndarray | None, Spelling | None, str]:
    cells = observed.to_numpy(object)
    if not numeric and _are_codes(sample_of(cells)):
        return None, None, "text"
    spelling: Spelling | None = number_spelling(cells, text.decimal or ".")
    form = "number" if spelling else "date"
    spelling = spelling or date_spelling(cells, name, text.day_first)
    values = spelling.read(cells) if spelling else np.full(len(cells), np.nan)
    if not (wrong := ~np.isfinite(values)).any():
        return values, spelling, form
    # A few words among many numbers are slips. Among 0, 1, 2 and 3+ they are a level.
    distinct, words = len(np.unique(values[~wrong])), set(cells[wrong])
    rare = wrong.sum() <= max(1, len(cells) / 200) and not re.search(r"\d", "".join(words))
    slips = spelling and (rare or distinct > max(min(FEW_LEVELS, len(cells) / 3), len(words)))
    if numeric or slips or np.isinf(values).any():
        refuse_cell(name, observed, int(wrong.argmax()), f"a {form if spelling else 'number'}")
    return None, None, "text"


def _are_codes(cells: Sequence[str]) -> bool:
    """Digits that are a name: too many for a number, or padded with zeros to one width."""
    widths = {len(cell) for cell in cells if cell.isdecimal()}
    padded = sum(cell.isdecimal() and len(cell) > 1 and cell[0] == "0" for cell in cells)
    return (
        max(widths, default=0) > 15 or (padded > 0 and len(widths) == 1) or padded > len(cells) / 4
    )


def _is_id(name: str, values: np.ndarray) -> bool:
    """Whole numbers under a name such as "patient_id", too long to be amounts, or row numbers."""
    if (values % 1).any():
        return False
    if ID_NAME.search(name):
        return True
    if len(np.unique(values)) < len(values) or len(values) < 10:
        return False
    # A run that starts in between may well be of years or ages.
    counting = np.ptp(values) < 1.5 * len(values) and (
        values.min() in (0, 1) or values.min() >= 10_000
    )
    return bool(counting or 1e15 <= values.min() <= values.max() < 1e20)


def _numbers(column: Column, values: np.ndarray, bounds: Bounds | None, single: bool) -> Column:
    low, high = _checked_bounds(column, bounds) if bounds else (None, None)
    values = values if low is None else values[values >= low]
    values = values if high is None else values[values <= high]
    if not len(values):
        raise InputError(f"No value of column {column.name!r} lies within its bounds.")
    if column.type == "number" and not (values % 1).any():
        column = replace(column, type="flag" if set(np.unique(values)) == {0, 1} else "integer")
    if np.ptp(values) <= 1e-13 * np.abs(values).max():
        return replace(column, role="constant", constant=float(values[0]))
    return replace(column, role="modelled", scale=fit_scale(values, low, high, single))


def _checked_bounds(column: Column, bounds: Any) -> Bounds:
    def number(bound: Any) -> float | None:
        if bound is None or column.type != "date":
            return None if bound is None else float(bound)
        return float(held.numbers_of(pd.Series([pd.Timestamp(bound)]), "date")[0])

    try:
        low, high = map(number, bounds)
    except (TypeError, ValueError):
        raise InputError(
            f"The bounds of column {column.name!r} must be a low and a high value, not {bounds!r}."
        ) from None
    return low, high


def _labels(column: Column, observed: pd.Series, forced: bool, counted: bool) -> Column:
    """`counted` says that the labels are whole numbers that look like ids."""
    try:
        places, distinct = pd.factorize(observed)
    except TypeError:  # lists and the like
        return column
    counts = np.bincount(places)
    named = bool(ID_NAME.search(column.name)) or counted
    once = (counts == 1).sum() > len(observed) / 2 and len(observed) > 3
    prose = len(counts) > FEW_LEVELS and np.mean([len(str(each)) for each in distinct[:200]]) > 50
    many = len(counts) > MAX_LEVELS and (named or TEXT_NAME.search(column.name))
    if not forced and (many or once or prose or (named and len(counts) > FEW_LEVELS)):
        return replace(column, type="id" if named else "text")
    merged: dict[str, tuple[held.Level, int]] = {}
    for label, count in zip(distinct[: 3 * MAX_LEVELS], counts.tolist(), strict=False):
        level, before = merged.get(key := held.key_of(label), (held.level_of(label), 0))
        merged[key] = level, before + count
    if len(merged) > MAX_LEVELS:
        raise InputError(
            f"Column {column.name!r} has {len(counts):,} different labels, over the limit of "
            f"{MAX_LEVELS:,}. Merge some, or leave it out with --ignore (ignore=)."
        )
    levels, totals = zip(*(merged[key] for key in sorted(merged)), strict=True)
    return replace(
        column,
        type="flag" if merged.keys() <= {"true", "false"} else "label",
        role="modelled" if len(levels) > 1 else "constant",
        levels=levels,
        counts=totals,
    )


def copies(columns: Sequence[Column], numbers: Sequence[np.ndarray]) -> dict[str, str]:
    """For each modelled column that repeats an earlier one wherever both have a value, that one."""
    found: dict[str, str] = {}
    heads = np.array([each[:200] for each in numbers])
    for index, column in enumerate(columns):
        for earlier in np.flatnonzero(~(np.abs(heads[:index] - heads[index]) > 0).any(1)).tolist():
            other, both = columns[earlier], ~np.isnan(numbers[index] + numbers[earlier])
            shared = numbers[index][both]
            if other.name in found or other.levels != column.levels or not len(shared):
                continue
            # Two rare flags can agree by chance, so the agreement must be on varied values.
            varied = len(shared) - np.unique(shared, return_counts=True)[1].max() >= 5
            if varied and (shared == numbers[earlier][both]).all():
                found[column.name] = other.name
                break
    return found
