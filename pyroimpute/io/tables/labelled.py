"""Stata and SPSS files, whose codes carry labels."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from pyroimpute.config import TableOptions
from pyroimpute.errors import InputError, MissingExtraError
from pyroimpute.io.tables.base import Chunk, TableFile
from pyroimpute.kinds.table.frames import without_blanks
from pyroimpute.kinds.table.schema import TableSchema


def pyreadstat() -> Any:
    try:
        import pyreadstat
    except ImportError:
        raise MissingExtraError("A Stata or SPSS file", "stata") from None
    return pyreadstat


class LabelledTable(TableFile):
    """A value that the file declares missing is a hole. Codes that all have labels are labels."""

    def __init__(
        self, path: Path, options: TableOptions, schema: TableSchema | None, sampled: bool
    ) -> None:
        self.path = path
        self.options = options
        library = pyreadstat()
        read = library.read_dta if path.suffix.lower() == ".dta" else library.read_sav
        try:
            frame = read(str(path), encoding=options.file.encoding)[0]
            self.as_written, self.meta = read(
                str(path), encoding=options.file.encoding, user_missing=True
            )
        except (library.ReadstatError, library.PyreadstatError, UnicodeError) as error:
            raise InputError(f"Cannot read {path}: {error}") from None
        self.names = list(frame.columns)
        self.frame = self._with_tokens_missing(frame.apply(without_blanks))
        for name, cells in self.frame.items():
            if pd.api.types.infer_dtype(cells) in ("integer", "floating", "mixed-integer-float"):
                cells = pd.to_numeric(cells).convert_dtypes(convert_floating=False)
            labels = self.meta.variable_value_labels.get(name, {})
            coded = labels and cells.dropna().isin(list(labels)).all()
            self.frame[name] = cells.astype("category") if coded else cells
        self.frame.index = self.as_written.index = pd.RangeIndex(1, len(frame) + 1)
        self.sample = self._survey([self.frame], options, schema)

    def chunks(self) -> Iterator[Chunk]:
        yield Chunk(self.frame, self.as_written)


class LabelledWriter:
    def __init__(self, file: BinaryIO, source: TableFile, suffix: str) -> None:
        self.file = file
        self.suffix = suffix
        self.source = source if isinstance(source, LabelledTable) else None
        self.frames: list[pd.DataFrame] = []

    def write(self, frame: pd.DataFrame) -> None:
        self.frames.append(frame)

    def close(self) -> None:
        frame = pd.concat(self.frames).rename(columns={".imp": "imp_", ".id": "id_"})
        options: dict[str, Any] = {"compress": True} if self.suffix == ".zsav" else {}
        alike = self.source and (self.source.path.suffix.lower() == ".dta") == (
            self.suffix == ".dta"
        )
        for name, cells in frame.items():
            cells = cells.astype(object)
            if (
                self.source and alike and name in self.source.names
            ):  # a hole that stays keeps its code
                cells = cells.where(cells.notna(), self.source.as_written[name][frame.index].array)
            frame[name] = cells.where(cells.notna(), None).infer_objects()
        if meta := self.source and self.source.meta:
            options |= {
                "file_label": meta.file_label or "",
                "column_labels": {
                    name: text for name, text in meta.column_names_to_labels.items() if text
                },
                "variable_value_labels": meta.variable_value_labels,
            }
            if alike:
                options["variable_format"] = {
                    name: form
                    for name, form in meta.original_variable_types.items()
                    if self.suffix != ".dta" and form[0] != "A"
                }
                own = (
                    ("missing_user_values",)
                    if self.suffix == ".dta"
                    else ("missing_ranges", "variable_measure")
                )
                options |= {name: getattr(meta, name) for name in own}
        library = pyreadstat()
        write = library.write_dta if self.suffix == ".dta" else library.write_sav
        with tempfile.TemporaryDirectory() as folder:  # it writes only to a name
            try:
                write(frame.reset_index(drop=True), path := f"{folder}/table", **options)
            except (library.ReadstatError, library.PyreadstatError) as error:
                raise InputError(f"Cannot write a {self.suffix} file: {error}") from None
            with Path(path).open("rb") as written:
                shutil.copyfileobj(written, self.file)
