"""Parquet files, and folders of them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from pyroimpute.errors import InputError, MissingExtraError
from pyroimpute.files.tables.base import Part, TableFile
from pyroimpute.schema.overrides import Overrides
from pyroimpute.schema.tables import TableSchema


def arrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise MissingExtraError("Parquet", "pyarrow") from None
    return pyarrow


def _nullable(kind: Any) -> Any:
    """By default pandas would turn integers with holes into floats, and lose digits."""
    if arrow().types.is_integer(kind):
        return pd.api.types.pandas_dtype(str(kind).replace("u", "U").replace("int", "Int"))
    return pd.BooleanDtype() if arrow().types.is_boolean(kind) else None


class ParquetTable(TableFile):
    def __init__(
        self, path: Path, overrides: Overrides, schema: TableSchema | None, sampled: bool
    ) -> None:
        self.path, self.files = path, sorted(path.glob("*.parquet")) if path.is_dir() else [path]
        if not self.files:
            raise InputError(f"There are no .parquet files in {path}.")
        self.layout = self._open(self.files[0]).schema_arrow
        self.names = self.layout.names
        index = (self.layout.pandas_metadata or {}).get("index_columns", [])
        self.own_columns = [name for name in index if isinstance(name, str)]
        self.rows = sum(self._open(file).metadata.num_rows for file in self.files)
        if sampled or not self.rows:
            self.sample = self._survey((part.frame for part in self.parts()), overrides, schema)

    @property
    def part_rows(self) -> int:
        return 8 * super().part_rows  # a cell is that much smaller than as text

    def _open(self, path: Path) -> Any:
        try:
            return arrow().parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        except (ValueError, OSError) as error:
            raise InputError(f"Cannot read {path} as Parquet: {error}") from error

    def parts(self) -> Iterator[Part]:
        first = 1
        for path in self.files:
            with self._open(path) as file:
                if file.schema_arrow.names != self.names:
                    raise InputError(f"{path} has other columns than {self.files[0]}.")
                for batch in file.iter_batches(self.part_rows):
                    frame = batch.to_pandas(types_mapper=_nullable, ignore_metadata=True)
                    frame.index = pd.RangeIndex(first, first := first + len(frame))
                    yield Part(frame, frame)
