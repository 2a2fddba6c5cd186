"""Files to frames and arrays, and back. This module imports no reader."""

from pathlib import Path

ARRAY_SUFFIXES = (".npy", ".wav")
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *PARQUET_SUFFIXES)


def is_table_file(data: str) -> bool:
    path = Path(data).expanduser()
    if path.is_dir():
        return any(path.glob("*.parquet"))
    return path.is_file() and path.suffix.lower() in TABLE_SUFFIXES
