"""Writing a text table in the dialect that it came in."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace
from typing import TextIO

import pandas as pd

from pyroimpute.io import unpacked
from pyroimpute.io.tables.base import TableFile
from pyroimpute.io.tables.dialect import (
    Bare,
    Dialect,
)
from pyroimpute.io.tables.text import TextTable

BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".tab": "\t"}


class TextWriter:
    def __init__(self, file: TextIO, source: TableFile, long: bool, suffix: str) -> None:
        self.file = file
        self.started = False
        self.last = 0  # the number of the row last written
        self.source = source
        self.long = long
        separator = BY_SUFFIX.get(suffix, ",")
        self.dialect = Dialect(separator, source.names)
        self.exact = False
        if isinstance(source, TextTable):
            self.dialect = source.dialect
            self.exact = not long
            if long and self.dialect.is_sliced:
                self.dialect = replace(self.dialect, is_sliced=False)
            renamed = suffix in BY_SUFFIX and suffix != unpacked(source.path).suffix.lower()
            if (
                renamed
                and self.dialect.separator != separator
                and (separator == "\t" or self.dialect.separator in "\t ")
            ):
                self.dialect = replace(self.dialect, separator=separator, spans=())
                self.exact = False
        self.quoted = dict(zip(source.names, self.dialect.quoted, strict=False))

    def write(self, frame: pd.DataFrame) -> None:
        if not self.started:
            self._start(list(frame.columns))
        columns = [_as_text(cells) for _, cells in frame.items()]
        quoted = [self.quoted.get(str(name), False) for name in frame.columns]
        insets = [row for row in self._asides() if row in frame.index]
        for start, end in pairwise([0, *(row - frame.index[0] for row in insets), len(frame)]):
            if end > start:
                self._put_columns(
                    [each[start:end] for each in columns] if insets else columns, quoted
                )
            if end < len(frame):
                self._put_asides(frame.index[end])
        self.last = frame.index[-1]

    def _asides(self) -> dict[int, list[list[str]]]:
        return {} if self.long else getattr(self.source, "asides", {})

    def _put_asides(self, before: int) -> None:
        for row in self._asides().get(before, ()):
            if self.dialect.separator == " " and len(row) != len(self.dialect.spans):
                self._put(" ".join(row) + self.dialect.line_end)
            else:
                self._row(row, False)

    def _put_columns(self, columns: Sequence[Sequence[str]], quoted: Sequence[bool]) -> None:
        separator = self.dialect.separator
        if separator == " ":
            lines = [
                " ".join(row).rstrip() for row in zip(*self._aligned(columns, quoted), strict=True)
            ]
        elif any(quoted) or len(separator) > 1:  # which the csv module cannot write
            cells = map(self._quoted, columns, quoted)
            lines = [separator.join(row) or '""' for row in zip(*cells, strict=True)]
        else:
            lines = []
            # Given its default line end, the writer quotes a cell that holds either half of it.
            sink = SimpleNamespace(write=lambda line: lines.append(line[:-2]))
            csv.writer(sink, delimiter=separator).writerows(zip(*columns, strict=True))
        self._put(self.dialect.line_end.join([*lines, ""]))

    def _aligned(
        self, columns: Sequence[Sequence[str]], quoted: Sequence[bool]
    ) -> Iterator[Sequence[str]]:
        dialect = self.dialect
        edge = -1
        for place, cells in enumerate(columns):
            if not dialect.is_sliced:
                cells = [cell or "NA" for cell in self._quoted(cells, quoted[place])]
            if not self.long and place < len(dialect.spans):
                start, end = dialect.spans[place]
                if dialect.flush_right[place]:
                    cells = [cell.rjust(end - edge - 1) for cell in cells]
                else:
                    cells = [" " * (start - edge - 1) + cell.ljust(end - start) for cell in cells]
                edge = end
            yield cells

    def _start(self, names: list[str]) -> None:
        dialect = self.dialect
        self.started = True
        self._put(dialect.bom + "".join(dialect.title if self.exact else ()))
        if self.exact and names == list(dialect.names):
            self._put("".join(dialect.header))
        else:
            self._row(names, any(dialect.quoted))
        self._put("".join(dialect.units if self.exact else ()))

    def close(self) -> None:
        self._put_asides(self.last + 1)

    def _row(self, cells: list[str], quoted: bool) -> None:
        self._put_columns([[cell] for cell in cells], [quoted] * len(cells))

    def _quoted(self, cells: Sequence[str], quoted: bool) -> Sequence[str]:
        special = self.dialect.separator[0] + '"\r\n'
        joined = "".join(cells)
        if not quoted and not any(mark in joined for mark in special):
            return cells
        return [
            '"' + cell.replace('"', '""') + '"'
            if (quoted and cell and type(cell) is not Bare) or any(mark in cell for mark in special)
            else cell
            for cell in cells
        ]

    def _put(self, text: str) -> None:
        self.file.write(text)


def _as_text(cells: pd.Series) -> list[str]:
    if cells.dtype == object and pd.api.types.infer_dtype(cells, skipna=False) == "string":
        return cells.tolist()
    if isinstance(cells.dtype, pd.ArrowDtype):
        return ["" if each is pd.NA else str(each) for each in cells]
    return cells.astype(str).astype(object).where(cells.notna(), "").tolist()
