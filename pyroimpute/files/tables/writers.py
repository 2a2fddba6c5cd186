"""Writing a table a part at a time, in the form of the file that it came from."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from pyroimpute.files.suffixes import PARQUET_SUFFIXES
from pyroimpute.files.tables.base import TableFile
from pyroimpute.files.tables.dialect import MISSING_TOKENS, Dialect
from pyroimpute.files.tables.parquet import ParquetTable, arrow
from pyroimpute.files.tables.text import TextTable
from pyroimpute.files.writing import atomic_file

Write = Callable[[pd.DataFrame], None]
BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".tab": "\t"}


@contextmanager
def table_writer(path: Path, source: TableFile, long: bool) -> Iterator[Write]:
    """The `long` format leaves out what is not data, such as a title, so that programs load it."""
    with atomic_file(path) as file:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            writer: _Parquet | _Text = _Parquet(file, source, long)
        else:
            writer = _Text(file, source, long, path.suffix.lower())
        try:
            yield writer.write
        finally:
            writer.close()


class _Text:
    def __init__(self, file: BinaryIO, source: TableFile, long: bool, suffix: str) -> None:
        self.file, self.started, self.source, self.long = file, False, source, long
        separator = BY_SUFFIX.get(suffix, ",")
        self.dialect = Dialect(separator, "\n", "", (), (), source.names, (), False)
        self.exact = False
        if isinstance(source, TextTable):
            self.dialect, self.exact = source.dialect, not long
            renamed = suffix in BY_SUFFIX and suffix != source.path.suffix.lower()
            if renamed and (separator == "\t") != (self.dialect.separator == "\t"):
                self.dialect, self.exact = replace(self.dialect, separator=separator), False
        self.quoted = dict(zip(source.names, self.dialect.quoted, strict=False))

    def write(self, frame: pd.DataFrame) -> None:
        if not self.started:
            self._start(list(frame.columns))
        if not self._put_plainly(frame):
            self._put_by_column(frame)

    def _put_plainly(self, frame: pd.DataFrame) -> bool:
        """Row by row, which is twice as fast, if every cell is text that needs no quoting."""
        (rows, width), separator, end = frame.shape, self.dialect.separator, self.dialect.line_end
        if any(self.quoted.values()) or width == 1:
            return False
        try:
            text = (
                end.join(
                    map(
                        separator.join,
                        zip(*[iter(frame.to_numpy().ravel().tolist())] * width, strict=True),
                    )
                )
                + end
            )
        except TypeError:
            return False
        counts = {'"': 0, separator[0]: rows * (width - 1)} | {
            mark: rows * (mark in end) for mark in "\r\n"
        }
        if plain := all(text.count(mark) == count for mark, count in counts.items()):
            self._put(text)
        return plain

    def _put_by_column(self, frame: pd.DataFrame) -> None:
        columns = [
            self._cells(_as_text(cells), self.quoted.get(str(name), False))
            for name, cells in frame.items()
        ]
        if len(columns) == 1:  # an empty line would not be read as a row
            columns = [[cell or '""' for cell in columns[0]]]
        end = self.dialect.line_end
        self._put(end.join(map(self.dialect.separator.join, zip(*columns, strict=True))) + end)

    def _start(self, names: list[str]) -> None:
        dialect, self.started = self.dialect, True
        self._put(dialect.bom + "".join(dialect.title if self.exact else ()))
        if self.exact and names == list(dialect.names):
            self._put("".join(dialect.header))
        else:
            self._row(names, any(dialect.quoted))

    def close(self) -> None:
        for row in () if self.long else self.source.footer:
            self._row(list(row), False)

    def _row(self, cells: list[str], quoted: bool) -> None:
        self._put(self.dialect.separator.join(self._cells(cells, quoted)) + self.dialect.line_end)

    def _cells(self, cells: list[str], quoted: bool) -> Sequence[str]:
        special, joined = self.dialect.separator[0] + '"\r\n', "".join(cells)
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


class _Parquet:
    def __init__(self, file: BinaryIO, source: TableFile, long: bool) -> None:
        self.file, self.long = file, long
        self.writer: Any = None
        self.source = source.layout if isinstance(source, ParquetTable) else arrow().schema([])

    def write(self, frame: pd.DataFrame) -> None:
        pa = arrow()
        if self.writer is None:
            fields = [self._field(str(name), cells) for name, cells in frame.items()]
            layout = pa.schema(fields, None if self.long else self.source.metadata)
            self.writer = pa.parquet.ParquetWriter(self.file, layout)
        layout = self.writer.schema
        arrays = [
            pa.array(
                cells, None if pa.types.is_dictionary(field.type) else field.type, from_pandas=True
            ).cast(field.type)
            for (_, cells), field in zip(frame.items(), layout, strict=True)
        ]
        self.writer.write_table(pa.Table.from_arrays(arrays, schema=layout))

    def _field(self, name: str, cells: pd.Series) -> Any:
        pa = arrow()
        if name in self.source.names and self.source.field(name).type != pa.null():
            return self.source.field(name)
        kind = pa.array(cells, from_pandas=True).type
        return pa.field(name, pa.string() if kind == pa.null() else kind)

    def close(self) -> None:
        if self.writer:
            self.writer.close()
