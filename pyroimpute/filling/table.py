"""Filling a table file."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyroimpute.errors import InputError
from pyroimpute.files.suffixes import PARQUET_SUFFIXES
from pyroimpute.files.tables import TableFile
from pyroimpute.files.tables.base import Part
from pyroimpute.files.tables.writers import table_writer
from pyroimpute.imputers.table import TableImputer
from pyroimpute.randomness import part_seed, some_seed
from pyroimpute.schema.overrides import some_of
from pyroimpute.schema.rows import Rows, notices

LONG_COLUMNS = (".imp", ".id")
INDICATOR = "imputed_{}"  # a prefix, so that no name becomes a spreadsheet formula
LIMITS, PROBABILITY = ("{}_lower", "{}_upper"), "{}_probability"
MOST_STRANGERS = 1000


@dataclass(frozen=True)
class Layout:
    draws: int | None = None  # None is one table, in the file's own layout
    best_guess: bool = False
    with_original: bool = False
    indicators: bool = False
    interval: float | None = None  # the probability that each filled number's interval holds

    def check(self, names: list[str]) -> None:
        added = [*LONG_COLUMNS] if self.draws else []
        added += map(INDICATOR.format, names) if self.indicators else ()
        if self.interval:
            added += (form.format(name) for name in names for form in (*LIMITS, PROBABILITY))
        if taken := [name for name in added if name in names]:
            raise InputError(f"The output adds {some_of(taken)}, which the table has. Rename it.")


class TableFiller:
    """Each draw is one more pass over the file, so memory does not grow with their number."""

    def __init__(self, imputer: TableImputer, table: TableFile, layout: Layout) -> None:
        self.imputer, self.table, self.layout = imputer, table, layout
        self.filled_cells = self.empty_rows = 0
        self._strangers: dict[str, dict[object, None]] = {}
        self._holes_left: Counter[str] = Counter()
        self._kept = list(self._read()) if table.rows <= table.part_rows else None

    @property
    def notices(self) -> list[str]:
        strangers = {name: list(labels) for name, labels in self._strangers.items()}
        empty = f"{self.empty_rows:,} row(s) had no value at all, and come from the model alone."
        footer = (
            f"The last {len(self.table.footer)} row(s) are totals or bare separators, and are not "
            "data. To have an empty row there drawn, write NA in one of its cells."
        )
        others = [empty] * bool(self.empty_rows) + [footer] * bool(self.table.footer)
        return notices(strangers, self._holes_left) + others

    def write(self, out: Path, seed: int | None, advance: Callable[[int], object]) -> None:
        """`advance` is told the number of rows each time some are done."""
        layout, seed = self.layout, some_seed(seed)
        typed = out.suffix.lower() in PARQUET_SUFFIXES
        with table_writer(out, self.table, long=bool(layout.draws)) as write:
            for number in range(0 if layout.with_original else 1, (layout.draws or 1) + 1):
                for index, (part, rows) in enumerate(self._parts()):
                    frame = self._filled(rows, number, seed, index)
                    added = self._intervals(rows, frame, part_seed(seed, index), typed)
                    if self.table.text and typed:
                        frame = self._typed(frame)
                    elif self.table.text:
                        frame = self._spelt(frame, part, rows, number)
                    write(self._laid_out(frame, added, rows, number))
                    if number == 1:
                        self._tally(rows)
                    advance(len(frame))

    def _filled(self, rows: Rows, number: int, seed: int, part: int) -> pd.DataFrame:
        if number == 0:
            return rows.frame
        if self.layout.best_guess:
            return self.imputer.best_guess(rows)
        return self.imputer.impute_part(rows, seed=seed, part=part, draw=number - 1)

    def _parts(self) -> Iterable[tuple[Part, Rows]]:
        return self._kept or self._read()

    def _read(self) -> Iterator[tuple[Part, Rows]]:
        for part in self.table.parts():
            yield part, Rows(self.imputer.schema, part.frame, None, self.table.text)

    def _spelt(self, frame: pd.DataFrame, part: Part, rows: Rows, number: int) -> pd.DataFrame:
        """Holes that stay are as the file had them, or in the original such that R sees them."""
        frame = frame.copy(deep=False)
        for place in set(range(frame.shape[1])) - set(rows.places):
            frame.isetitem(place, part.as_written.iloc[:, place])
        for place, cells in zip(rows.places, rows.cells, strict=True) if number == 0 else ():
            # R reads an empty cell as missing only among numbers.
            token = "" if cells.column.is_numeric or "NA" in cells.column.codes else "NA"
            frame.isetitem(place, cells.series.where(~cells.holes, token))
        return frame

    def _typed(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A text file's numbers as numbers, for a format that has types."""
        rows = Rows(self.imputer.schema, frame, None, self.table.text)
        frame = frame.copy(deep=False)
        for place, cells in zip(rows.places, rows.cells, strict=True):
            if cells.column.is_numeric and not (np.abs(cells.numbers) > 2**53).any():
                frame.isetitem(place, cells.numbers)
        return frame

    def _intervals(
        self, rows: Rows, filled: pd.DataFrame, seed: Any, typed: bool
    ) -> list[pd.Series]:
        """An observed number is its own interval, and an observed label has probability 1."""
        if not (level := self.layout.interval):
            return []
        limits = self.imputer.quantiles(rows, [(1 - level) / 2, (1 + level) / 2], seed=seed)
        limits = [self._typed(each) if typed and self.table.text else each for each in limits]
        events = Rows(self.imputer.schema, filled, None, self.table.text).events
        chances = self.imputer.label_probabilities(rows, events).round(4)
        decimal, added = (self.table.text and self.table.text.decimal) or ".", []
        for place, cells, own in sorted(zip(rows.places, rows.cells, chances.T, strict=True)):
            name = filled.columns[place]
            if name not in self._holed_columns:
                continue
            if cells.column.levels:
                spelt = [f"{each:g}".replace(".", decimal) for each in own]
                added.append(
                    pd.Series(own if typed else spelt, filled.index, name=PROBABILITY.format(name))
                )
            else:
                pairs = zip(LIMITS, limits, strict=True)
                added += [each.iloc[:, place].rename(form.format(name)) for form, each in pairs]
        return added

    @cached_property
    def _holed_columns(self) -> set[str]:
        """Those with a hole to fill anywhere in the file."""
        return {
            rows.frame.columns[place]
            for _, rows in self._parts()
            for place, cells in zip(rows.places, rows.cells, strict=True)
            if cells.holes.any()
        }

    def _laid_out(
        self, frame: pd.DataFrame, added: list[pd.Series], rows: Rows, number: int
    ) -> pd.DataFrame:
        parts = [frame, *added]
        if self.layout.draws:
            labels = dict(zip(LONG_COLUMNS, (number, frame.index), strict=True))
            parts.insert(0, pd.DataFrame(labels, frame.index))
        if self.layout.indicators:
            marks = {
                INDICATOR.format(frame.columns[place]): (cells.holes & bool(number)).astype(np.int8)
                for place, cells in sorted(zip(rows.places, rows.cells, strict=True))
            }
            parts.append(
                pd.DataFrame(
                    np.transpose(list(marks.values())), frame.index, pd.Index(marks, dtype=object)
                )
            )
        return pd.concat(parts, axis=1) if len(parts) > 1 else frame

    def _tally(self, rows: Rows) -> None:
        self.filled_cells += sum(int(cells.holes.sum()) for cells in rows.cells)
        self.empty_rows += int(np.all([cells.holes for cells in rows.cells], 0).sum())
        self._holes_left.update(rows.holes_left())
        for name, labels in rows.strangers().items():
            if len(known := self._strangers.setdefault(name, {})) < MOST_STRANGERS:
                known.update(dict.fromkeys(labels))
