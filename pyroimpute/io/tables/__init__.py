"""Tables' files, read and written a chunk at a time."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from pyroimpute.config import TableOptions
from pyroimpute.errors import InputError
from pyroimpute.io import (
    LABELLED_SUFFIXES,
    PARQUET_SUFFIXES,
    TYPED_SUFFIXES,
    WORKBOOK_SUFFIXES,
    unpacked,
)
from pyroimpute.io.tables.base import TableFile
from pyroimpute.io.tables.labelled import LabelledTable, LabelledWriter
from pyroimpute.io.tables.parquet import ParquetTable, ParquetWriter
from pyroimpute.io.tables.streams import text_sink
from pyroimpute.io.tables.text import TextTable
from pyroimpute.io.tables.text_writer import TextWriter
from pyroimpute.io.tables.workbook import MAX_ROWS, WorkbookTable, WorkbookWriter
from pyroimpute.kinds.base import Schema
from pyroimpute.kinds.table.schema import TableSchema
from pyroimpute.writing import atomic_file

__all__ = ["TableFile", "check_destination", "open_table", "table_writer"]
OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
READERS: dict[str, Any] = {
    **dict.fromkeys(PARQUET_SUFFIXES, ParquetTable),
    **dict.fromkeys(WORKBOOK_SUFFIXES, WorkbookTable),
    **dict.fromkeys(LABELLED_SUFFIXES, LabelledTable),
}


def open_table(
    path: Path, options: TableOptions, schema: Schema | None = None, sampled: bool = True
) -> TableFile:
    """`schema` is that of the model that will fill it. To be `sampled`, it is read through once."""
    known = TableSchema.expect(schema) if schema else None
    if path.suffix.lower() in OTHER_WORKBOOKS:
        raise InputError(
            f"{path} is a workbook of a kind that cannot be written. Save it as .xlsx."
        )
    reader = ParquetTable if path.is_dir() else READERS.get(path.suffix.lower(), TextTable)
    table: TableFile = reader(path, options, known, sampled)
    if known:
        table.check_encoding(
            [str(each) for own in known.columns for each in (own.name, *own.levels)]
        )
    return table


def check_destination(path: Path, source: TableFile, copies: int) -> None:
    """Raises now what writing so many copies of the table there would raise after the fit."""
    suffix = path.suffix.lower()
    if unpacked(path).suffix.lower() in TYPED_SUFFIXES and suffix not in TYPED_SUFFIXES:
        raise InputError(f"Only text can be compressed, not {path}.")
    if suffix not in TYPED_SUFFIXES:
        return
    if source.is_undecoded():
        raise InputError(
            f"{source.path} is not UTF-8, and {path} needs to know its text. Say what it is with "
            "--encoding, such as --encoding cp1252."
        )
    if suffix in WORKBOOK_SUFFIXES and copies * source.rows > MAX_ROWS:
        raise InputError(f"A sheet holds at most {MAX_ROWS:,} rows. End --out in .csv or .parquet.")
    if not isinstance(source, WorkbookTable):  # for which a trial would cost as much as the job
        with _writer(io.BytesIO(), path, source, copies > 1) as write:
            write(next(source.chunks()).frame[:20])


@contextmanager
def table_writer(
    path: Path, source: TableFile, long: bool
) -> Iterator[Callable[[pd.DataFrame], None]]:
    """The `long` format leaves out what is not data, such as a title, so that programs load it."""
    with atomic_file(path) as file, _writer(file, path, source, long) as write:
        yield write


@contextmanager
def _writer(
    file: BinaryIO, path: Path, source: TableFile, long: bool
) -> Iterator[Callable[[pd.DataFrame], None]]:
    suffix = unpacked(path).suffix.lower()
    with ExitStack() as stack:
        writer: Any
        if suffix in PARQUET_SUFFIXES:
            writer = ParquetWriter(file, source, long)
            stack.callback(writer.close)  # or it would, once the file had gone
        elif suffix in WORKBOOK_SUFFIXES:
            writer = WorkbookWriter(file, source, long, suffix)
        elif suffix in LABELLED_SUFFIXES:
            writer = LabelledWriter(file, source, suffix)
        else:
            sink = stack.enter_context(text_sink(file, path, source.options.file.encoding))
            writer = TextWriter(sink, source, long, suffix)
        yield writer.write
        writer.close()
