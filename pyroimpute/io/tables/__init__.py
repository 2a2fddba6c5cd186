"""CSV, TSV and Parquet files, read and written a chunk at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from pyroimpute.config import TableOptions
from pyroimpute.errors import InputError
from pyroimpute.io import PARQUET_SUFFIXES
from pyroimpute.io.tables.base import TableFile
from pyroimpute.io.tables.parquet import ParquetTable, ParquetWriter
from pyroimpute.io.tables.text import TextTable, TextWriter
from pyroimpute.kinds.base import Schema
from pyroimpute.kinds.table.schema import TableSchema
from pyroimpute.writing import atomic_file

__all__ = ["TableFile", "open_table", "table_writer"]
WORKBOOKS = (".xls", ".xlsx", ".xlsm", ".ods", ".numbers")


def open_table(
    path: Path, options: TableOptions, schema: Schema | None = None, sampled: bool = True
) -> TableFile:
    """`schema` is that of the model that will fill it. To be `sampled`, it is read through once."""
    known = TableSchema.expect(schema) if schema else None
    if path.suffix.lower() in WORKBOOKS:
        raise InputError(f"{path} is a workbook. Save its sheet as CSV.")
    if path.is_dir() or path.suffix.lower() in PARQUET_SUFFIXES:
        return ParquetTable(path, options, known, sampled)
    return TextTable(path, options, known, sampled)


@contextmanager
def table_writer(
    path: Path, source: TableFile, long: bool
) -> Iterator[Callable[[pd.DataFrame], None]]:
    """The `long` format leaves out what is not data, such as a title, so that programs load it."""
    with atomic_file(path) as file:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            writer: ParquetWriter | TextWriter = ParquetWriter(file, source, long)
        else:
            writer = TextWriter(file, source, long, path.suffix.lower())
        try:
            yield writer.write
        finally:
            writer.close()
