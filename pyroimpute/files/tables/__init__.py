"""CSV, TSV and Parquet files, read and written a part at a time."""

from pathlib import Path

from pyroimpute.errors import InputError
from pyroimpute.files.suffixes import PARQUET_SUFFIXES
from pyroimpute.files.tables.base import TableFile
from pyroimpute.files.tables.parquet import ParquetTable
from pyroimpute.files.tables.text import TextTable
from pyroimpute.schema.overrides import Overrides
from pyroimpute.schema.tables import TableSchema

__all__ = ["TableFile", "open_table"]
WORKBOOKS = (".xls", ".xlsx", ".xlsm", ".ods", ".numbers")


def open_table(
    path: Path, overrides: Overrides, schema: TableSchema | None = None, sampled: bool = True
) -> TableFile:
    """`schema` is that of the model that will fill it. To be `sampled`, it is read through once."""
    if path.suffix.lower() in WORKBOOKS:
        raise InputError(f"{path} is a workbook. Save its sheet as CSV.")
    if path.is_dir() or path.suffix.lower() in PARQUET_SUFFIXES:
        return ParquetTable(path, overrides, schema, sampled)
    return TextTable(path, overrides, schema, sampled)
