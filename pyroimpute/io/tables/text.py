"""CSV and TSV files, whose cells stay the text that they were."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from typing import BinaryIO

import numpy as np
import pandas as pd

from pyroimpute.config import TableOptions
from pyroimpute.errors import InputError
from pyroimpute.io.tables.base import Chunk, TableFile
from pyroimpute.io.tables.dialect import (
    MISSING_TOKENS,
    TOTAL,
    Dialect,
    HoleFinder,
    decimal_mark,
    find_dialect,
    open_text,
)
from pyroimpute.kinds.table.column import TextStyle
from pyroimpute.kinds.table.schema import TableSchema
from pyroimpute.kinds.table.spelling import sample_of

ROWS_AT_ONCE = 500  # so few lists die young, and never wake the garbage collector's slow passes
BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".tab": "\t"}


class TextTable(TableFile):
    def __init__(
        self, path: Path, options: TableOptions, schema: TableSchema | None, sampled: bool
    ) -> None:
        self.path = path
        self.dialect = find_dialect(path)
        self.names = list(self.dialect.names)
        self.footer: list[list[str]] = []  # rows below the data: bare separators, or totals
        self.finder = HoleFinder(self.names, options.missing_tokens)
        sample = self._survey(self._noting_tokens(sampled), options, schema)
        if not sampled and self.rows > self.chunk_rows / 2:
            with path.open("rb") as file:
                lines = sum(block.count(b"\n") for block in iter(partial(file.read, 1 << 20), b""))
            self.rows = max(self.rows, lines - 1)
        cells = sample.to_numpy()[:: 1 + len(sample) // 5000]
        pairs = zip(cells.T, self.finder.holes(cells).T, strict=True)
        values = [sample_of(own[~holes]) for own, holes in pairs]
        self.notes = [*self.finder.decide(values, schema), *self._header_notes()]
        self.text = TextStyle(decimal_mark(values, self.dialect.separator), options.day_first)
        if sampled:
            self.sample = self._with_holes(sample)
            self.stretches = None if self.stretches is None else self._with_holes(self.stretches)

    def chunks(self) -> Iterator[Chunk]:
        return (Chunk(self._with_holes(frame), frame) for frame in self._frames())

    def _frames(self) -> Iterator[pd.DataFrame]:
        """The data rows. Those that could be the footer wait until more data follows them."""
        cells: list[str] = []
        waiting: list[list[str]] = []
        first = 1
        width = len(self.names)
        for rows in self._rows():
            if len(cells) >= self.chunk_rows * width:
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
        width = len(self.names)
        above = len(self.dialect.title) + len(self.dialect.header)
        with open_text(self.path) as file:
            reader = self.dialect.reader(islice(file, above, None))
            try:
                while rows := list(islice(reader, min(ROWS_AT_ONCE, self.chunk_rows))):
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
        index = pd.RangeIndex(first, first + len(rows))
        names = pd.Index(self.names, dtype=object)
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

    def _header_notes(self) -> Iterator[str]:
        if "".join(title := self.dialect.title).strip():
            yield f"The table starts on line {len(title) + 1}, below a title."
        if not self.dialect.header:
            yield "The first row is data, not a header, so the columns are V1, V2, ..."


class TextWriter:
    def __init__(self, file: BinaryIO, source: TableFile, long: bool, suffix: str) -> None:
        self.file = file
        self.started = False
        self.source = source
        self.long = long
        separator = BY_SUFFIX.get(suffix, ",")
        self.dialect = Dialect(separator, "\n", "", (), (), source.names, (), False)
        self.exact = False
        if isinstance(source, TextTable):
            self.dialect = source.dialect
            self.exact = not long
            renamed = suffix in BY_SUFFIX and suffix != source.path.suffix.lower()
            if renamed and (separator == "\t") != (self.dialect.separator == "\t"):
                self.dialect = replace(self.dialect, separator=separator)
                self.exact = False
        self.quoted = dict(zip(source.names, self.dialect.quoted, strict=False))

    def write(self, frame: pd.DataFrame) -> None:
        if not self.started:
            self._start(list(frame.columns))
        columns = [_as_text(cells) for _, cells in frame.items()]
        self._put_columns(columns, [self.quoted.get(str(name), False) for name in frame.columns])

    def _put_columns(self, columns: Sequence[Sequence[str]], quoted: Sequence[bool]) -> None:
        separator = self.dialect.separator
        if any(quoted) or len(separator) > 1:  # which the csv module cannot write
            cells = map(self._quoted, columns, quoted)
            lines = [separator.join(row) or '""' for row in zip(*cells, strict=True)]
        else:
            lines = []
            # Given its default line end, the writer quotes a cell that holds either half of it.
            sink = SimpleNamespace(write=lambda line: lines.append(line[:-2]))
            csv.writer(sink, delimiter=separator).writerows(zip(*columns, strict=True))
        self._put(self.dialect.line_end.join([*lines, ""]))

    def _start(self, names: list[str]) -> None:
        dialect = self.dialect
        self.started = True
        self._put(dialect.bom + "".join(dialect.title if self.exact else ()))
        if self.exact and names == list(dialect.names):
            self._put("".join(dialect.header))
        else:
            self._row(names, any(dialect.quoted))

    def close(self) -> None:
        for row in () if self.long else self.source.footer:
            self._row(list(row), False)

    def _row(self, cells: list[str], quoted: bool) -> None:
        self._put_columns([[cell] for cell in cells], [quoted] * len(cells))

    def _quoted(self, cells: Sequence[str], quoted: bool) -> Sequence[str]:
        special = self.dialect.separator[0] + '"\r\n'
        joined = "".join(cells)
        if not quoted and not any(mark in joined for mark in special):
            return cells
        return [
            '"' + cell.replace('"', '""') + '"'
            if (quoted and cell and cell not in MISSING_TOKENS)
            or any(mark in cell for mark in special)
            else cell
            for cell in cells
        ]

    def _put(self, text: str) -> None:
        self.file.write(text.encode(errors="surrogateescape"))


def _as_text(cells: pd.Series) -> list[str]:
    if cells.dtype == object and pd.api.types.infer_dtype(cells, skipna=False) == "string":
        return cells.tolist()
    return cells.astype(str).astype(object).where(cells.notna(), "").tolist()
