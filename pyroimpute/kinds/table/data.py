"""Any table, read by a model's columns, and filled."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyroimpute.errors import InputError, some_of
from pyroimpute.kinds.data import Data
from pyroimpute.kinds.table.censoring import with_censored_drawn
from pyroimpute.kinds.table.column import (
    TICK_BOX,
    TextStyle,
)
from pyroimpute.kinds.table.column_set import ColumnSet
from pyroimpute.kinds.table.frames import (
    as_frame,
    is_foreign,
    names_of,
    table_mask,
    with_columns,
    without_blanks,
)
from pyroimpute.kinds.table.rules.rule import Skip
from pyroimpute.kinds.table.rules.rulebook import Known, Rulebook

SENTINEL = (
    ". That looks like a code for no value, so it is kept and not used. To fill those cells, give "
    "--missing {} (missing=)."
)

Tally = tuple[str, str, str]  # a notice: the words before a count, the noun after it, and the rest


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
