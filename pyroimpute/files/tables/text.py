"""CSV and TSV files, whose cells stay the text that they were."""

import csv
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from pyroimpute.errors import InputError
from pyroimpute.files.tables.base import Part, TableFile
from pyroimpute.files.tables.dialect import (
    TOTAL,
    decimal_mark,
    find_dialect,
    open_text,
)
from pyroimpute.files.tables.tokens import HoleFinder
from pyroimpute.schema.columns import TextStyle
from pyroimpute.schema.overrides import Overrides
from pyroimpute.schema.spelling import sample_of
from pyroimpute.schema.tables import TableSchema

ROWS_AT_ONCE = 500  # so few lists die young, and never wake the garbage collector's slow passes


class TextTable(TableFile):
    def __init__(
        self, path: Path, overrides: Overrides, schema: TableSchema | None, sampled: bool
    ) -> None:
        self.path, self.dialect = path, find_dialect(path)
        self.names = list(self.dialect.names)
        self.footer: list[list[str]] = []  # rows below the data: bare separators, or totals
        self.finder = HoleFinder(self.names, overrides.missing_tokens)
        sample = self._survey(self._noting_tokens(sampled), overrides, schema)
        if not sampled and self.rows > self.part_rows / 2:
            with path.open("rb") as file:
                lines = sum(block.count(b"\n") for block in iter(partial(file.read, 1 << 20), b""))
            self.rows = max(self.rows, lines - 1)
        cells = sample.to_numpy()[:: 1 + len(sample) // 5000]
        pairs = zip(cells.T, self.finder.holes(cells).T, strict=True)
        values = [sample_of(own[~holes]) for own, holes in pairs]
        self.notes = [*self.finder.decide(values, schema), *self._layout_notes()]
        self.text = TextStyle(decimal_mark(values, self.dialect.separator), overrides.day_first)
        if sampled:
            self.sample = self._with_holes(sample)

    def parts(self) -> Iterator[Part]:
        return (Part(self._with_holes(frame), frame) for frame in self._frames())

    def _frames(self) -> Iterator[pd.DataFrame]:
        """The data rows. Those that could be the footer wait until more data follows them."""
        cells: list[str] = []
        waiting: list[list[str]] = []
        first, width = 1, len(self.names)
        for rows in self._rows():
            if len(cells) >= self.part_rows * width:
                yield self._frame(cells, first)
                cells, first = [], first + len(cells) // width
            waiting += rows
            cut = len(waiting)
            while cut > len(waiting) - len(rows) and self._could_be_footer(waiting[cut - 1]):
                cut -= 1
            if cut > len(waiting) - len(rows):
                cells += chain.from_iterable(waiting[:cut])
                del waiting[:cut]
        # One last row of bare separators is a row of holes. Several are a spreadsheet's padding.
        below_data = (first > 1 or cells) and width > 1
        self.footer = waiting if below_data and (len(waiting) > 1 or any(map(any, waiting))) else []
        cells += chain.from_iterable(() if self.footer else waiting)
        if cells:
            yield self._frame(cells, first)

    def _could_be_footer(self, row: list[str]) -> bool:
        opening = next((cell.strip() for cell in row if cell.strip()), None)
        return opening is None or (bool(TOTAL.fullmatch(opening)) and not self.dialect.has_totals)

    def _rows(self) -> Iterator[list[list[str]]]:
        width, above = len(self.names), len(self.dialect.title) + len(self.dialect.header)
        with open_text(self.path) as file:
            reader = self.dialect.reader(islice(file, above, None))
            try:
                while rows := list(islice(reader, min(ROWS_AT_ONCE, self.part_rows))):
                    yield rows if set(map(len, rows)) == {width} else self._squared(rows)
            except csv.Error as error:
                raise InputError(
                    f"Cannot read line {above + reader.line_num} of {self.path}: {error}. Look "
                    "there and above for a stray quotation mark."
                ) from None

    def _squared(self, rows: list[list[str]]) -> list[list[str]]:
        """Without blank lines, and with the empty cells that a short row leaves out."""
        width = len(self.names)
        for row in rows:
            if "".join(row[width:]).strip():
                raise InputError(
                    f"A row of {self.path} has {len(row)} cells, but the header has {width}: "
                    f"{self.dialect.separator.join(row)[:80]!r}. Put quotation marks round any "
                    f"cell that holds {self.dialect.separator[0]!r}."
                )
        kept = (row for row in rows if width == 1 or len(row) > 1 or "".join(row).strip())
        return [(row + [""] * width)[:width] for row in kept]

    def _frame(self, cells: list[str], first: int) -> pd.DataFrame:
        rows = np.fromiter(cells, object, len(cells)).reshape(-1, len(self.names))
        index, names = pd.RangeIndex(first, first + len(rows)), pd.Index(self.names, dtype=object)
        return pd.DataFrame(rows, index, names, object, copy=False)

    def _noting_tokens(self, sampled: bool) -> Iterator[pd.DataFrame]:
        for frame in self._frames():
            self.finder.note(frame.to_numpy())
            yield frame
            if not sampled and self.finder.saw_empty_cell:  # all that there was to find out
                return

    def _with_holes(self, frame: pd.DataFrame) -> pd.DataFrame:
        cells = np.where(self.finder.holes(frame.to_numpy()), None, frame.to_numpy())
        return pd.DataFrame(cells, frame.index, frame.columns, object, copy=False)

    def _layout_notes(self) -> Iterator[str]:
        if "".join(title := self.dialect.title).strip():
            yield f"The table starts on line {len(title) + 1}, below a title."
        if not self.dialect.header:
            yield "The first row is data, not a header, so the columns are V1, V2, ..."
