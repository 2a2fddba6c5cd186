"""Parquet files, and folders of them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from pyroimpute.config import TableOptions
from pyroimpute.errors import InputError, MissingExtraError
from pyroimpute.io.tables.base import Chunk, TableFile
from pyroimpute.kinds.table.schema import TableSchema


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
        self, path: Path, options: TableOptions, schema: TableSchema | None, sampled: bool
    ) -> None:
        self.path = path
        self.files = sorted(path.glob("*.parquet")) if path.is_dir() else [path]
        if not self.files:
            raise InputError(f"There are no .parquet files in {path}.")
        self.arrow_schema = self._open(self.files[0]).schema_arrow
        self.names = self.arrow_schema.names
        index = (self.arrow_schema.pandas_metadata or {}).get("index_columns", [])
        self.own_columns = [name for name in index if isinstance(name, str)]
        self.rows = sum(self._open(file).metadata.num_rows for file in self.files)
        if sampled or not self.rows:
            self.sample = self._survey((chunk.frame for chunk in self.chunks()), options, schema)

    @property
    def chunk_rows(self) -> int:
        return 8 * super().chunk_rows  # a cell is that much smaller than as text

    def _open(self, path: Path) -> Any:
        try:
            return arrow().parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        except (ValueError, OSError) as error:
            raise InputError(f"Cannot read {path} as Parquet: {error}") from error

    def chunks(self) -> Iterator[Chunk]:
        first = 1
        for path in self.files:
            with self._open(path) as file:
                if file.schema_arrow.names != self.names:
                    raise InputError(f"{path} has other columns than {self.files[0]}.")
                for batch in file.iter_batches(self.chunk_rows):
                    frame = batch.to_pandas(types_mapper=_nullable, ignore_metadata=True)
                    frame.index = pd.RangeIndex(first, first := first + len(frame))
                    yield Chunk(frame, frame)


class ParquetWriter:
    def __init__(self, file: BinaryIO, source: TableFile, long: bool) -> None:
        self.file = file
        self.long = long
        self.writer: Any = None
        self.source = (
            source.arrow_schema if isinstance(source, ParquetTable) else arrow().schema([])
        )

    def write(self, frame: pd.DataFrame) -> None:
        pa = arrow()
        if self.writer is None:
            fields = [self._field(str(name), cells) for name, cells in frame.items()]
            arrow_schema = pa.schema(fields, None if self.long else self.source.metadata)
            self.writer = pa.parquet.ParquetWriter(self.file, arrow_schema)
        arrow_schema = self.writer.schema
        arrays = [
            pa.array(
                cells, None if pa.types.is_dictionary(field.type) else field.type, from_pandas=True
            ).cast(field.type)
            for (_, cells), field in zip(frame.items(), arrow_schema, strict=True)
        ]
        self.writer.write_table(pa.Table.from_arrays(arrays, schema=arrow_schema))

    def _field(self, name: str, cells: pd.Series) -> Any:
        pa = arrow()
        if name in self.source.names and self.source.field(name).type != pa.null():
            return self.source.field(name)
        kind = pa.array(cells, from_pandas=True).type
        return pa.field(name, pa.string() if kind == pa.null() else kind)

    def close(self) -> None:
        if self.writer:
            self.writer.close()
