"""The type of column that holds labels, and the text that is passed through instead."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from msgspec import Meta
from pandas.api import types

from pyroimpute.errors import InputError
from pyroimpute.kinds.table import meanings
from pyroimpute.kinds.table.column import (
    MAX_LEVELS,
    TICK_BOX,
    Column,
    ColumnData,
    Level,
    RawColumn,
    TextStyle,
    key_of,
    level_of,
    refuse_cell,
)
from pyroimpute.kinds.table.meanings import FEW_LEVELS, ID_NAME


@dataclass(frozen=True, kw_only=True)
class LabelColumn(Column):
    """A label is its place in `levels`."""

    form = "label"

    ranking: Annotated[tuple[int, ...], Meta(max_length=MAX_LEVELS)] = ()  # codes, if ordered

    @classmethod
    def recognise(cls, raw: RawColumn, numbered: bool = False) -> Column:
        """`numbered` says that the cells are whole numbers that look like ids."""
        observed = raw.observed
        if raw.declared == "numeric":
            refuse_cell(raw.name, observed, 0, "a number")
        if raw.bounds:
            raise InputError(f"Column {raw.name!r} holds labels, so it cannot have bounds.")
        try:
            places, distinct = pd.factorize(observed)
        except (TypeError, NotImplementedError):  # lists and the like
            return Column(**raw.known, type="text")
        counts = np.bincount(places)
        named = bool(ID_NAME.search(raw.name)) or numbered
        once = (counts == 1).sum() > len(observed) / 2 and len(observed) > 3
        texts = list(map(str, distinct[: meanings.SURVEYED + 1]))
        prose = len(counts) > FEW_LEVELS and np.mean(list(map(len, texts))) > 50
        is_text = raw.form == "text" or isinstance(distinct[0], str)
        if not raw.declared:
            personal = is_text and meanings.is_personal(raw.name, texts)
            private = personal or (numbered and meanings.PHONE_NAME.search(raw.name))
            if private or (named and (once or len(counts) > FEW_LEVELS)):
                return Column(**raw.known, type="id" if named or not once else "text")
            if (
                once
                or prose
                or (is_text and meanings.is_remark(raw.name, texts, raw.known["missing_share"]))
            ):
                return Column(**raw.known, type="text")
        merged: dict[str, tuple[Level, int]] = {}
        for label, count in zip(distinct[: 3 * MAX_LEVELS], counts.tolist(), strict=False):
            level, before = merged.get(key := key_of(label), (level_of(label), 0))
            merged[key] = level, before + count
        if len(merged) > MAX_LEVELS and raw.declared:
            raise InputError(
                f"Column {raw.name!r} has {len(counts):,} different labels, over the limit of "
                f"{MAX_LEVELS:,}. Merge some, or leave it out of --categorical (categorical=)."
            )
        if len(merged) > MAX_LEVELS:
            return Column(**raw.known, type=f"over {MAX_LEVELS:,} labels")
        keys = sorted(merged)
        levels, totals = zip(*(merged[key] for key in keys), strict=True)
        ranked = (
            map(key_of, observed.cat.categories)
            if getattr(observed.dtype, "ordered", False)
            else ()
        )
        column = cls(
            **raw.known,
            type="flag" if merged.keys() <= {"true", "false"} else "label",
            role="modelled" if len(levels) > 1 else "constant",
            levels=levels,
            counts=totals,
            ranking=tuple(keys.index(key) for key in ranked if key in merged),
        )
        return as_tick_box(column, keys[0], raw)

    def read(self, series: pd.Series, holes: np.ndarray, text: TextStyle | None) -> ColumnData:
        places, distinct = pd.factorize(series[~holes])
        own = list(distinct)
        codes = np.array([self.codes.get(key_of(label), np.nan) for label in own], float)
        numbers = np.full(len(series), np.nan)
        numbers[~holes] = codes[places]

        def as_cells(values: np.ndarray) -> np.ndarray:
            levels = _levels_as_held(self.levels, series, own)
            levels = np.array(list(map(str, levels)), object) if text else levels
            return levels[values.astype(int)]

        strangers = [own[place] for place in np.flatnonzero(np.isnan(codes))]
        return ColumnData(
            column=self,
            series=self._with_every_rank(series),
            holes=holes,
            numbers=numbers,
            as_cells=as_cells,
            strangers=strangers,
        )

    def _with_every_rank(self, series: pd.Series) -> pd.Series:
        """An ordered categorical gains the levels that it lacks, each in its place."""
        if not (self.ranking and getattr(series.dtype, "ordered", False)):
            return series
        categories = list(series.cat.categories)
        place = 0
        for level in _levels_as_held(self.levels, series, ())[list(self.ranking)]:
            if level not in categories:
                categories.insert(place, level)
            place = categories.index(level) + 1
        return series.cat.set_categories(categories)


def as_tick_box(column: Column, only_value: str, raw: RawColumn) -> Column:
    ticked = column.role == "constant" and meanings.is_tick_box(only_value, column.missing_share)
    return replace(column, type=TICK_BOX) if ticked and not raw.declared else column


def _levels_as_held(levels: Sequence[Level], series: pd.Series, own: Sequence[Any]) -> np.ndarray:
    """Each level as the series itself spells it, among `own`, or else as its dtype holds it."""
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        own = list(dtype.categories)
        dtype = dtype.categories.dtype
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
