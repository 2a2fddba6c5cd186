"""Filling a table file."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from pyroimpute.config import columns_named
from pyroimpute.errors import InputError, OrderError, some_of
from pyroimpute.imputer import Imputer
from pyroimpute.io import TYPED_SUFFIXES, WORKBOOK_SUFFIXES
from pyroimpute.io.filling import Advance, Part, Request, fill_parts
from pyroimpute.io.tables import table_writer
from pyroimpute.io.tables.base import Chunk, TableFile
from pyroimpute.io.tables.dialect import Bare
from pyroimpute.kinds.table.column import TICK_BOX
from pyroimpute.kinds.table.data import FileRows, TableData, Tally, table_notices
from pyroimpute.kinds.table.sampler import TableSampler
from pyroimpute.kinds.table.schema import TableSchema
from pyroimpute.randomness import part_seed

LONG_COLUMNS = (".imp", ".id")
INDICATOR = "imputed_{}"  # a prefix, so that no name becomes a spreadsheet formula
LIMITS = ("{}_lower", "{}_upper")
PROBABILITY = "{}_probability"
MOST_STRANGERS = 1000
WHOLE_CELLS = 8_000_000  # of linked rows, that may be filled at once
PART_CELLS = 500_000


class _Rows(NamedTuple):
    """A chunk of the file as the model reads it: alone, and among its neighbours."""

    chunk: Chunk
    own: TableData
    around: TableData
    inside: slice  # where its own rows are, among those


@dataclass(frozen=True, kw_only=True)
class TableRequest(Request):
    with_original: bool = False
    indicators: bool = False
    interval: float | None = None  # the probability that each filled number's interval holds
    only: Sequence[str] = ()  # the columns to fill, as the user listed them; none is all
    fill_all: bool = False

    def check(self, names: list[str]) -> None:
        columns_named("--only", self.only, names)
        added = [*LONG_COLUMNS] if self.draws else []
        added += map(INDICATOR.format, names) if self.indicators else ()
        if self.interval:
            added += (form.format(name) for name in names for form in (*LIMITS, PROBABILITY))
        if taken := [name for name in added if name in names]:
            raise InputError(f"The output adds {some_of(taken)}, which the table has. Rename it.")


class TableFiller:
    """Each draw is one more pass over the file, so memory does not grow with their number."""

    def __init__(self, imputer: Imputer, table: TableFile, request: TableRequest) -> None:
        self.schema = TableSchema.expect(imputer.schema)
        self.imputer = imputer
        self.table = table
        self.request = request
        table.expect(self.schema)
        self._last: pd.DataFrame | None = None  # the rows last filled
        self.filled_cells = self.empty_rows = 0
        self._strangers: dict[str, dict[object, None]] = {}
        self._tallies: Counter[Tally] = Counter()
        self._kept: list[_Rows] | None = None
        if self._is_filled_whole():
            self._kept = list(self._read(math.inf))

    def _is_filled_whole(self) -> bool:
        """Linked rows are, within reason, if they are out of order or draws share the work."""
        cells = self.table.rows * len(self.table.names)
        if not self.schema.context_rows:
            return self.table.rows <= self.table.chunk_rows
        if cells > WHOLE_CELLS:
            return False
        if cells <= 2 * PART_CELLS or (self.request.draws or 1) > 1:
            return True
        try:
            deque(self._rows(), 0)
        except OrderError:
            return True
        return False

    @property
    def notices(self) -> list[str]:
        strangers = {name: list(labels) for name, labels in self._strangers.items()}
        source = "their neighbours" if self.schema.context_rows else "the model alone"
        empty = f"{self.empty_rows:,} row(s) had no value at all, and come from {source}."
        asides = (
            f"{self.table.aside_rows:,} row(s) are totals, notes or bare separators, and are not "
            "data. To have an empty row at the end drawn, write NA in one of its cells."
        )
        others = [empty] * bool(self.empty_rows) + [asides] * bool(self.table.aside_rows)
        others += self.table.unmatched_notices()
        return table_notices(strangers, self._tallies) + others

    def write(self, out: Path, advance: Advance) -> None:
        request = self.request
        suffixes = {each.suffix.lower() for each in (out, self.table.path)}
        # A sheet's cells go back as the text that they were read as.
        typed = out.suffix.lower() in TYPED_SUFFIXES and not suffixes <= set(WORKBOOK_SUFFIXES)

        def write(index: int, rows: _Rows, draw: int, filled: pd.DataFrame) -> None:
            number = draw + 1  # in the long format, where the original is 0
            added = self._intervals(rows.around, filled, part_seed(request.seed, index), typed)
            self._last = frame = filled.iloc[rows.inside]
            marks = _filled_cells(rows.own, frame, bool(number))
            if self.table.text:
                frame = (
                    self._typed(frame)
                    if typed
                    else self._spelt(frame, rows.chunk, rows.own, number)
                )
            write_rows(
                self._laid_out(frame, [each.iloc[rows.inside] for each in added], marks, number)
            )
            if number == 1:
                self.filled_cells += sum(int(each.sum()) for each in marks.values())
                self._tally(rows.own)
            advance(len(frame))

        draws = range(request.draws or 1)
        passes: Sequence[int | range] = [draws] if self._kept else draws
        parts = (
            Part(x=rows.around, index=index, draws=own, write=partial(write, index, rows))
            for own in passes
            for index, rows in enumerate(self._rows())
        )
        with table_writer(out, self.table, long=bool(request.draws)) as write_rows:
            for index, rows in enumerate(self._rows() if request.with_original else ()):
                write(index, rows, -1, rows.around.frame)
            fill_parts(self.imputer, parts, request)

    def _rows(self) -> Iterable[_Rows]:
        return self._kept or self._read(PART_CELLS if self.schema.context_rows else 0)

    def _read(self, cells: float) -> Iterator[_Rows]:
        """A chunk's neighbours are the rows just filled, and those that come next."""
        context = self.schema.context_rows
        check = self.schema.order_check()
        chunks = _joined(self.table.chunks(), max(cells, 2 * context * len(self.table.names)))
        self._last = None
        earlier = None
        for chunk, following in pairwise(chain(chunks, [None])):
            assert chunk
            own = around = self._data(chunk.frame)
            before: list[pd.DataFrame] = [] if earlier is None else [earlier.iloc[-context:]]
            after = [following.frame.iloc[:context]] if context and following else []
            if before or after:
                around = self._data(pd.concat([*before, chunk.frame, *after]))
                check(around)
            start = sum(map(len, before))
            yield _Rows(chunk, own, around, slice(start, start + len(chunk.frame)))
            if context:
                earlier = chunk.frame if self._last is None else self._last

    def _data(self, frame: pd.DataFrame) -> TableData:
        data = self.schema.read(FileRows(frame, self.table.text))
        only = columns_named("--only", self.request.only, self.table.names)
        data.choose(only or None, self.request.fill_all)
        return data

    def _spelt(
        self, frame: pd.DataFrame, chunk: Chunk, rows: TableData, number: int
    ) -> pd.DataFrame:
        """Holes that stay are as the file had them, or in the original such that R sees them."""
        frame = frame.copy(deep=False)
        for place in set(range(frame.shape[1])) - set(rows.places):
            frame.isetitem(place, chunk.as_written.iloc[:, place])
        for place, cells in zip(rows.places, rows.columns, strict=True):
            own = frame.iloc[:, place]
            # R reads an empty cell as missing only among numbers.
            token = "" if cells.column.is_numeric or "NA" in cells.column.codes else Bare("NA")
            if pd.isna(own.array[cells.holes]).any():
                frame.isetitem(
                    place,
                    own.where(own.notna(), chunk.as_written.iloc[:, place] if number else token),
                )
        return frame

    def _typed(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A text file's numbers as numbers, for a format that has types."""
        rows = TableData(self.schema, frame, None, self.table.text)
        frame = frame.copy(deep=False)
        for place, cells in zip(rows.places, rows.columns, strict=True):
            numbers = cells.numbers if cells.coded is None else np.fmin(cells.numbers, cells.coded)
            if (
                cells.column.is_numeric
                and cells.limits is None
                and not (np.abs(numbers) > 2**53).any()
            ):
                frame.isetitem(place, numbers)
        return frame

    def _intervals(
        self, rows: TableData, filled: pd.DataFrame, seed: Any, typed: bool
    ) -> list[pd.Series]:
        """An observed number is its own interval, and an observed label has probability 1."""
        if not (level := self.request.interval):
            return []
        limits = self.imputer.quantiles(rows, [(1 - level) / 2, (1 + level) / 2], seed=seed)
        limits = [self._typed(each) if typed and self.table.text else each for each in limits]
        events = TableData(self.schema, filled, None, self.table.text).values
        sampler = cast(TableSampler, self.imputer.sampler(rows))
        chances = sampler.label_probabilities(rows.values, rows.missing, events).numpy().round(4)
        decimal = (self.table.text and self.table.text.decimal) or "."
        added = []
        for place, cells, own in sorted(zip(rows.places, rows.columns, chances.T, strict=True)):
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
            for chunk in self.table.chunks()
            for rows in [self._data(chunk.frame)]
            for place, cells in zip(rows.places, rows.columns, strict=True)
            if (cells.holes & rows.wanted[:, place]).any()
        }

    def _laid_out(
        self, frame: pd.DataFrame, added: list[pd.Series], marks: dict[int, np.ndarray], number: int
    ) -> pd.DataFrame:
        parts = [frame, *added]
        if self.request.draws:
            labels = dict(zip(LONG_COLUMNS, (number, frame.index), strict=True))
            parts.insert(0, pd.DataFrame(labels, frame.index))
        if self.request.indicators:
            names = pd.Index(
                [INDICATOR.format(frame.columns[place]) for place in marks], dtype=object
            )
            parts.append(
                pd.DataFrame(np.array(list(marks.values()), np.int8).T, frame.index, names)
            )
        return pd.concat(parts, axis=1) if len(parts) > 1 else frame

    def _tally(self, rows: TableData) -> None:
        self.empty_rows += int(np.all([cells.holes for cells in rows.columns], 0).sum())
        self._tallies.update(rows.tallies())
        for name, labels in rows.strangers().items():
            if len(known := self._strangers.setdefault(name, {})) < MOST_STRANGERS:
                known.update(dict.fromkeys(labels))


def _filled_cells(rows: TableData, frame: pd.DataFrame, is_draw: bool) -> dict[int, np.ndarray]:
    """By each filled column's place, the holes that have a value in `frame`."""
    marks = {}
    for place, cells in sorted(zip(rows.places, rows.columns, strict=True)):
        marks[place] = own = cells.holes & rows.wanted[:, place] & is_draw
        if rows.schema.rulebook.skips or cells.column.type == TICK_BOX:
            own &= frame.iloc[:, place].notna().to_numpy()
    return marks


def _joined(chunks: Iterable[Chunk], cells: float) -> Iterator[Chunk]:
    """Into chunks of at least that many cells."""
    waiting: list[Chunk] = []
    for chunk in chain(chunks, [None]):
        waiting += [chunk] if chunk else []
        if waiting and (not chunk or sum(each.frame.size for each in waiting) >= cells):
            yield (
                Chunk(*map(pd.concat, zip(*waiting, strict=True)))
                if len(waiting) > 1
                else waiting[0]
            )
            waiting = []
