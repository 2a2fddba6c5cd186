"""Files to frames and arrays, and back. This module imports no reader."""

from pathlib import Path

ARRAY_SUFFIXES = (".npy", ".wav")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat")
PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
LABELLED_SUFFIXES = (".dta", ".sav", ".zsav")
TYPED_SUFFIXES = (*PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES, *LABELLED_SUFFIXES)
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *TYPED_SUFFIXES, *PACKED_SUFFIXES)


def unpacked(path: Path) -> Path:
    """Its name without any suffix of compression."""
    return path.with_suffix("") if path.suffix.lower() in PACKED_SUFFIXES else path


def parquet_files(folder: Path) -> list[Path]:
    """At any depth, less those that writers and systems leave beside the data."""
    return [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in PARQUET_SUFFIXES
        and path.is_file()
        and not any(part[0] in "._" for part in path.relative_to(folder).parts)
    ]


def is_table_file(data: str) -> bool:
    path = Path(data).expanduser()
    if path.is_dir():
        return bool(parquet_files(path))
    return path.is_file() and path.suffix.lower() in TABLE_SUFFIXES
