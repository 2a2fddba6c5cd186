"""Parquet files, and folders of them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from pyroimpute.config import TableOptions
from pyroimpute.errors import InputError, MissingExtraError
from pyroimpute.io import parquet_files
from pyroimpute.io.tables.base import Chunk, TableFile
from pyroimpute.kinds.table.frames import from_arrow
from pyroimpute.kinds.table.schema import TableSchema


def arrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise MissingExtraError("Parquet", "parquet") from None
    return pyarrow


def _in_order(path: Path) -> list[Any]:
    """So that part-2 comes before part-10."""
    return [int(each) if each.isdecimal() else each for each in re.split(r"(\d+)", str(path))]


class ParquetTable(TableFile):
    def __init__(
        self, path: Path, options: TableOptions, schema: TableSchema | None, sampled: bool
    ) -> None:
        self.path = path
        self.options = options
        self.files = sorted(parquet_files(path), key=_in_order) if path.is_dir() else [path]
        if not self.files:
            raise InputError(f"There are no .parquet files in {path}.")
        with self._reading():
            self.arrow_schema, self.partitions = self._layout()
            self.rows = sum(arrow().parquet.read_metadata(file).num_rows for file in self.files)
        self.names = self.arrow_schema.names
        index = (self.arrow_schema.pandas_metadata or {}).get("index_columns", [])
        self.own_columns = [name for name in index if isinstance(name, str)]
        self.opaque: list[str] = []
        self.labels: list[str] = []
        if sampled or not self.rows:
            self.sample = self._survey((chunk.frame for chunk in self.chunks()), options, schema)

    def expect(self, schema: TableSchema) -> None:
        """Text need not become Python's strings, unless it holds dates or links the rows."""
        unused = ("passed through", "ignored")
        self.opaque = [each.name for each in schema.columns if each.role in unused]
        texts = [each.name for each in self.arrow_schema if "string" in str(each.type)[:12]]
        texts = [name for name in texts if not any(name in each for each in self.partitions)]
        self.labels = [each.name for each in schema.modelled if each.levels and each.name in texts]

    @property
    def chunk_rows(self) -> int:
        return 8 * super().chunk_rows  # a cell is that much smaller than as text

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (arrow().ArrowException, OSError) as error:
            raise InputError(f"Cannot read {self.path} as Parquet: {error}") from error

    def _layout(self) -> tuple[Any, list[dict[str, Any]]]:
        """Types that hold every file's, and for each file the values that its folders name."""
        pa = arrow()
        schemas = [pa.parquet.read_schema(file) for file in self.files]
        if not self.path.is_dir():
            return schemas[0], [{}]
        import pyarrow.dataset as datasets

        dataset = datasets.dataset(
            list(map(str, self.files)), partitioning="hive", partition_base_dir=str(self.path)
        )
        partitions = [
            datasets.get_partition_keys(each.partition_expression)
            for each in dataset.get_fragments()
        ]
        unified = pa.unify_schemas(schemas, promote_options="permissive")
        for field in dataset.schema:
            unified = unified if field.name in unified.names else unified.append(field)
        return unified, partitions

    def chunks(self) -> Iterator[Chunk]:
        first = 1
        for table in self._tables():
            as_written = from_arrow(table, self.opaque)
            as_written.index = pd.RangeIndex(first, first := first + len(as_written))
            yield Chunk(self._with_tokens_missing(as_written.copy(deep=False)), as_written)

    def _tables(self) -> Iterator[Any]:
        """Small files are joined, since each chunk has a fixed cost."""
        pa = arrow()
        fields = [
            each.with_type(pa.dictionary(pa.int32(), pa.string()))
            if each.name in self.labels
            else each
            for each in self.arrow_schema
        ]
        waiting: list[Any] = []
        for path, partition in zip(self.files, self.partitions, strict=True):
            with (
                self._reading(),
                pa.parquet.ParquetFile(
                    path, buffer_size=1 << 20, pre_buffer=False, read_dictionary=self.labels
                ) as file,
            ):
                for batch in file.iter_batches(self.chunk_rows):
                    columns = [
                        batch.column(field.name).cast(field.type)
                        if field.name in batch.schema.names
                        else pa.repeat(pa.scalar(partition.get(field.name), field.type), len(batch))
                        for field in fields
                    ]
                    waiting.append(pa.RecordBatch.from_arrays(columns, self.names))
                    if sum(map(len, waiting)) >= self.chunk_rows:
                        yield pa.Table.from_batches(waiting)
                        waiting = []
        if waiting:
            yield pa.Table.from_batches(waiting)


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
            # Seeking repeats among real numbers takes longer than all the rest of the writing.
            repeating = [each.name for each in fields if not pa.types.is_floating(each.type)]
            self.writer = pa.parquet.ParquetWriter(
                self.file, arrow_schema, use_dictionary=repeating
            )
        arrow_schema = self.writer.schema
        arrays = [
            pa.array(
                cells,
                None
                if cells.dtype == "category" or pa.types.is_dictionary(field.type)
                else field.type,
                from_pandas=True,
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
