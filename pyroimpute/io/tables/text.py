"""Text tables, whose cells stay the text that they were."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from pyroimpute.config import TableOptions
from pyroimpute.errors import InputError
from pyroimpute.io.tables.base import REFIT, Chunk, TableFile, has_undecoded
from pyroimpute.io.tables.dialect import (
    COMMENT,
    HEAD_LINES,
    NOTE,
    TOTAL,
    decimal_mark,
    find_dialect,
)
from pyroimpute.io.tables.holes import HoleFinder
from pyroimpute.io.tables.streams import open_text
from pyroimpute.kinds.table.column import TextStyle
from pyroimpute.kinds.table.schema import TableSchema
from pyroimpute.kinds.table.spelling import NUMBER, sample_of

ROWS_AT_ONCE = 500  # so few lists die young, and never wake the garbage collector's slow passes
INSET = re.compile(r"\n(#(?!N/A)|(?i:sub-?total))")


class _Ragged(list[str]):
    """A row padded or cut to the table's width, which keeps the `cells` that it had."""

    def __init__(self, cells: list[str], width: int) -> None:
        super().__init__((cells + [""] * width)[:width])
        self.cells = cells


class TextTable(TableFile):
    def __init__(
        self, path: Path, options: TableOptions, schema: TableSchema | None, sampled: bool
    ) -> None:
        self.path = path
        self.options = options
        with self.open() as file:
            self.dialect = find_dialect(list(islice(file, HEAD_LINES)), path, options.file)
        self.names = list(self.dialect.names)
        self.asides: dict[int, list[list[str]]] = {}  # rows that are not data, by the next that is
        self.finder = HoleFinder(self.names, self.dialect.quoted, options.file.missing_tokens)
        sample = self._survey(self._noting_tokens(sampled), options, schema)
        if not sampled and self.rows > self.chunk_rows / 2:
            self.rows = max(self.rows, sum(block.count("\n") for block in self._blocks()) - 1)
        self.matched = frozenset(filter(self.finder.saw, options.file.missing_tokens))
        cells = sample.to_numpy()[:: 1 + len(sample) // 5000]
        pairs = zip(cells.T, self.finder.holes(cells).T, strict=True)
        columns = [own[~holes] for own, holes in pairs]
        values = list(map(sample_of, columns))
        self.notes = [*self.finder.decide(values, schema), *self._header_notes()]
        # Only a few of a column's numbers may have a mark between thousands.
        marked = (islice(filter(re.compile(r"\d[.,]\d").search, own), 20) for own in columns)
        shown = ([*own, *more] for own, more in zip(values, marked, strict=True))
        self.text = TextStyle(
            options.file.decimal or decimal_mark(shown, self.dialect.separator), options.day_first
        )
        if sampled:
            self.sample = self._with_holes(sample)
            self.stretches = None if self.stretches is None else self._with_holes(self.stretches)

    def open(self) -> AbstractContextManager[TextIO]:
        return open_text(self.path, self.options.file.encoding)

    def _blocks(self) -> Iterator[str]:
        with self.open() as file:
            yield from iter(partial(file.read, 1 << 20), "")

    def is_undecoded(self) -> bool:
        return any(map(has_undecoded, self._blocks()))

    def check_encoding(self, texts: Sequence[str]) -> None:
        if (text := "".join(texts)).isascii():
            return
        if has_undecoded(text):
            if not self.is_undecoded() and not all(map(str.isascii, self._blocks())):
                raise InputError(REFIT.format(self.path))
        elif self.is_undecoded():
            raise InputError(
                f"{self.path} is not UTF-8. Say what it is, such as --encoding cp1252."
            )
        elif (encoding := self.options.file.encoding) and text.encode(encoding, "ignore").decode(
            encoding
        ) != text:
            raise InputError(f"Some of the model's labels cannot be written in {encoding}.")

    @property
    def aside_rows(self) -> int:  # type: ignore[override]
        return sum(map(len, self.asides.values()))

    def lines_of(self, rows: pd.Index) -> list[int]:
        """The numbers of some rows among all the file's, from 1, if none has a line break."""
        counts = np.cumsum([0, *map(len, self.asides.values())])
        before = counts[np.searchsorted(list(self.asides), rows, "right")]
        return (rows + before + self.dialect.lines_above).tolist()

    def chunks(self) -> Iterator[Chunk]:
        return (Chunk(self._with_holes(frame), frame) for frame in self._frames())

    def _frames(self) -> Iterator[pd.DataFrame]:
        """The data rows. Those that could be the footer wait until more data follows them."""
        cells: list[str] = []
        waiting: list[list[str]] = []
        asides: dict[int, list[list[str]]] = {}
        first = 1
        width = len(self.names)

        def take(rows: list[list[str]]) -> None:
            openings = "\n".join(["", *(row[0] for row in rows)])
            if not INSET.search(openings):
                return cells.extend(chain.from_iterable(rows))
            for row in rows:
                if self._is_inset(row):
                    asides.setdefault(first + len(cells) // width, []).append(
                        getattr(row, "cells", row)
                    )
                    self.asides |= asides
                else:
                    cells.extend(row)
            return None

        for rows in self._rows():
            if len(cells) >= self.chunk_rows * width:
                yield self._frame(cells, first)
                first += len(cells) // width
                cells.clear()
            waiting += rows
            cut = len(waiting)
            while cut > len(waiting) - len(rows) and self._could_be_footer(waiting[cut - 1]):
                cut -= 1
            if cut > len(waiting) - len(rows):
                take(waiting[:cut])
                del waiting[:cut]
        cut = self._footer_start(waiting) if (first > 1 or cells) and width > 1 else len(waiting)
        take(waiting[:cut])
        for row in waiting[cut:]:
            asides.setdefault(first + len(cells) // width, []).append(getattr(row, "cells", row))
        self.asides = asides
        if cells:
            yield self._frame(cells, first)

    def _is_inset(self, row: list[str]) -> bool:
        """A comment or a subtotal, either of which may stand anywhere."""
        if not INSET.match("\n" + row[0]):
            return False
        if row[0][0] != "#":
            return True
        is_odd = isinstance(row, _Ragged) or row[0][1:2] in (" ", "#") or not "".join(row[1:])
        return is_odd and not self.dialect.has_hashes

    def _is_total(self, row: list[str]) -> bool:
        opening = next((cell.strip() for cell in row if cell.strip()), "")
        return bool(TOTAL.fullmatch(opening)) and not self.dialect.has_totals

    def _could_be_footer(self, row: list[str]) -> bool:
        shown = [cell for cell in row if cell.strip()]
        is_text = isinstance(row, _Ragged) or (
            len(shown) == 1 and not NUMBER.fullmatch(shown[0].strip())
        )
        return (
            not shown
            or self._is_total(row)
            or self._is_inset(row)
            or (is_text and len(row) > 1 and self._is_prose(row))
        )

    def _is_prose(self, row: list[str]) -> bool:
        return not any(NUMBER.fullmatch(cell.strip()) for cell in row) or bool(NOTE.match(row[0]))

    def _footer_start(self, rows: list[list[str]]) -> int:
        """Among the last rows. A lone name is a row of holes, unless a total or a gap is above."""
        for place, row in enumerate(rows):
            opening = next((cell.strip() for cell in row if cell.strip()), "")
            is_sentence = (
                isinstance(row, _Ragged) and len(row.cells) == 1 and opening.count(" ") > 1
            )
            # One last row of bare separators is a row of holes. Several are padding.
            is_gap = not opening and place < len(rows) - 1
            if is_gap or is_sentence or self._is_total(row) or NOTE.match(opening):
                return place
        return len(rows)

    def _rows(self) -> Iterator[list[list[str]]]:
        width = len(self.names)
        above = self.dialect.lines_above
        with self.open() as file:
            file.read(len(self.dialect.bom))
            reader = self.dialect.reader(self.dialect.marked(islice(file, above, None)))
            try:
                while rows := list(islice(reader, min(ROWS_AT_ONCE, self.chunk_rows))):
                    rows = self.dialect.unmarked(rows)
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
            if "".join(row[width:]).strip() and not (COMMENT.match(row[0]) or NOTE.match(row[0])):
                raise InputError(
                    f"A row of {self.path} has {len(row)} cells, but the header has {width}: "
                    f"{self.dialect.separator.join(row)[:80]!r}. Put quotation marks round any "
                    f"cell that holds {self.dialect.separator[0]!r}."
                )
        kept = (row for row in rows if width == 1 or len(row) > 1 or "".join(row).strip())
        return [row if len(row) == width else _Ragged(row, width) for row in kept]

    def _frame(self, cells: list[str], first: int) -> pd.DataFrame:
        rows = np.fromiter(cells, object, len(cells)).reshape(-1, len(self.names))
        index = pd.RangeIndex(first, first + len(rows))
        names = pd.Index(self.names, dtype=object)
        return pd.DataFrame(rows, index, names, object, copy=False)

    def _noting_tokens(self, sampled: bool) -> Iterator[pd.DataFrame]:
        for frame in self._frames():
            self.finder.note(frame.to_numpy())
            yield frame
            tokens = self.options.file.missing_tokens
            if not sampled and self.finder.saw_empty_cell and all(map(self.finder.saw, tokens)):
                return

    def _with_holes(self, frame: pd.DataFrame) -> pd.DataFrame:
        cells = np.where(self.finder.holes(frame.to_numpy()), None, frame.to_numpy())
        return pd.DataFrame(cells, frame.index, frame.columns, object, copy=False)

    def _header_notes(self) -> Iterator[str]:
        if "".join(title := self.dialect.title).strip():
            yield f"The table starts on line {len(title) + 1}, below a title."
        if not self.dialect.header:
            yield "The first row is data, so the columns are V1, V2, ... If not, give --header."
        if self.dialect.units:
            yield "The row under the header is read as units, not as data."
