"""What a model records about its training table, and its numbers to `Batch`es and back."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar
from unicodedata import normalize

import pandas as pd

from pyroimpute.errors import InputError, NothingToLearnError
from pyroimpute.schema.columns import FILLED_ROLES, Cells, Column, TextStyle
from pyroimpute.schema.overrides import Overrides, column_name, some_of
from pyroimpute.schema.recognition import copies, recognise
from pyroimpute.schema.scale import NumberScale

MAX_COLUMNS = 5000
MAX_TOTAL_LEVELS = 5000
MIN_ROWS = 3


def names_of(frame: pd.DataFrame) -> list[str]:
    names = list(map(column_name, frame.columns))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"More than one column is named {some_of(repeated)}. Rename them.")
    return names


def check_width(names: Sequence[str], said: dict[str, str]) -> None:
    if (columns := len(names) - list(said.values()).count("ignore")) > MAX_COLUMNS:
        raise InputError(
            f"The table has {columns:,} columns, over the limit of {MAX_COLUMNS:,}. Split it, or "
            "leave some out with --ignore (ignore=)."
        )


@dataclass(frozen=True)
class TableSchema:
    kind: ClassVar[str] = "table"
    columns: tuple[Column, ...]

    @classmethod
    def from_settings(cls, saved: dict[str, Any]) -> "TableSchema":
        return cls(tuple(map(Column.from_settings, saved["columns"])))

    @classmethod
    def describing(
        cls, frame: pd.DataFrame, overrides: Overrides, text: TextStyle | None = None
    ) -> "TableSchema":
        names = names_of(frame)
        said, bounds = overrides.by_column(names)
        check_width(names, said)
        if len(frame) < MIN_ROWS:
            raise NothingToLearnError(
                f"The table has {len(frame)} rows, and learning needs at least {MIN_ROWS}. To fill "
                "a few rows, use a model fitted on more."
            )
        style = text or TextStyle(day_first=overrides.day_first)

        def recognised(name: str, series: pd.Series) -> Column:
            return recognise(name, series, said.get(name), bounds.get(name), style)

        series = dict(zip(names, (each for _, each in frame.items()), strict=True))
        columns = {name: recognised(name, each) for name, each in series.items()}
        modelled = [column for column in columns.values() if column.role == "modelled"]
        numbers = [Cells(column, series[column.name], text).numbers for column in modelled]
        for name, source in copies(modelled, numbers).items():
            columns[name] = replace(columns[name], role="copy", source=source)
        schema = cls(tuple(columns.values()))
        if not schema.modelled:
            raise NothingToLearnError(
                "There is nothing to learn from: every column is empty, constant, an id or free "
                "text. Name the columns to model with --numeric or --categorical."
            )
        if (levels := sum(map(len, schema.label_counts))) > MAX_TOTAL_LEVELS:
            raise InputError(
                f"The columns have {levels:,} labels in all, over the limit of "
                f"{MAX_TOTAL_LEVELS:,}. Leave some out with --ignore (ignore=)."
            )
        return schema

    @cached_property
    def filled(self) -> list[Column]:
        """The columns whose holes are filled, in the table's order."""
        return [column for column in self.columns if column.role in FILLED_ROLES]

    @cached_property
    def modelled(self) -> list[Column]:
        """In the networks' order: numbers, and then labels by their number of levels."""
        columns = (column for column in self.columns if column.role == "modelled")
        return sorted(columns, key=lambda column: len(column.levels))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.modelled),)

    @property
    def scales(self) -> list[NumberScale]:
        return [column.scale for column in self.modelled if column.scale]

    @property
    def label_counts(self) -> list[tuple[int, ...]]:
        return [column.counts for column in self.modelled if column.levels]

    def __str__(self) -> str:
        return f"a table of {len(self.columns)} columns, {len(self.modelled)} of them modelled"

    @cached_property
    def origins(self) -> list[int | None]:
        """For each filled column, its place among the modelled ones, or its source's."""
        places = {column.name: place for place, column in enumerate(self.modelled)}
        return [places.get(column.source or column.name) for column in self.filled]

    def summary(self) -> pd.DataFrame:
        def described(column: Column) -> tuple[str, str, float]:
            levels = f" ({len(column.levels)})" if column.type == "label" else ""
            role = f"copy of {column.source}" if column.source else column.role
            return column.type + levels, role, column.missing_share

        names = pd.Index([column.name for column in self.columns], dtype=object, name="column")
        rows = list(map(described, self.columns))
        return pd.DataFrame(rows, names, ["type", "role", "missing"], object).astype(
            {"missing": float}
        )

    def summary_lines(self) -> list[str]:
        summary = self.summary()
        rows = [("column", *summary.columns)]
        rows += [(*cells, f"{share:.1%}") for *cells, share in summary.itertuples()]
        width, kind, role = (max(len(row[k]) for row in rows) for k in range(3))
        return [f"  {a:<{width}}  {b:<{kind}}  {c:<{role}}  {d:>7}" for a, b, c, d in rows]

    def doubts(self) -> Iterator[str]:
        """Labels that may be one, typed in two ways."""
        for column in self.modelled:
            alike: dict[str, list[str]] = {}
            for key in column.codes:
                alike.setdefault(normalize("NFKC", key).casefold().rstrip("."), []).append(key)
            if twins := next((keys for keys in alike.values() if len(keys) > 1), None):
                yield f"Column {column.name!r} has {some_of(twins)}, which count as different."
