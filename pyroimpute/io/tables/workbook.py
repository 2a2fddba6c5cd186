"""Excel workbooks. A sheet is read as its text would be, and only its filled cells are changed."""

import csv
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from datetime import datetime, time
from pathlib import Path
from typing import Any, BinaryIO, TextIO
from zipfile import BadZipFile

import pandas as pd

from pyroimpute.config import TableOptions
from pyroimpute.errors import InputError, MissingExtraError, some_of
from pyroimpute.io.tables.base import TableFile
from pyroimpute.io.tables.text import TextTable
from pyroimpute.kinds.table.schema import TableSchema

MAX_ROWS = 1_048_575


def openpyxl() -> Any:
    try:
        import openpyxl
    except ImportError:
        raise MissingExtraError("A workbook", "excel") from None
    return openpyxl


def _load(path: Path, **options: bool) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return openpyxl().load_workbook(path, **options)
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}") from None


def _as_text(value: Any, dated: bool) -> str:
    """`dated` says that no date in its column has a time of day."""
    if isinstance(value, datetime):
        return str(value.date()) if dated else value.isoformat(" ", "seconds")
    if isinstance(value, float):  # the digits that Excel shows, without a formula's last error
        return f"{value:.15g}"
    return "" if value is None else " ".join(str(value).splitlines())


class WorkbookTable(TextTable):
    def __init__(
        self, path: Path, options: TableOptions, schema: TableSchema | None, sampled: bool
    ) -> None:
        sheets = {sheet.title: sheet for sheet in _load(path, data_only=True).worksheets}
        self.sheet = options.file.worksheet or max(
            sheets, key=lambda name: sheets[name].max_row * sheets[name].max_column
        )
        if self.sheet not in sheets:
            raise InputError(
                f"{path} has no sheet {self.sheet!r}, only {some_of(list(sheets), 20)}."
            )
        self.values = list(sheets[self.sheet].iter_cols(values_only=True))
        self.texts = []
        for column in self.values:
            dated = all(each.time() == time() for each in column if isinstance(each, datetime))
            self.texts.append([_as_text(value, dated) for value in column])
        has_fractions = any(isinstance(value, float) for column in self.values for value in column)
        decimal = options.file.decimal or ("." if has_fractions else None)
        file = replace(options.file, sep="\t", decimal=decimal, encoding=None)
        super().__init__(path, replace(options, file=file), schema, sampled)
        if len(sheets) > 1 and not options.file.worksheet:
            self.notes = [
                *self.notes,
                f"The table is sheet {self.sheet!r}. For another, give --worksheet.",
            ]

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        text = io.StringIO(newline="")
        rows = zip(*self.texts, strict=True)
        # An empty row of a sheet is a spacer. As a comment it is no data, and keeps its place.
        spacer = ["#"] if len(self.texts) > 1 else [""]
        csv.writer(text, delimiter="\t").writerows(row if any(row) else spacer for row in rows)
        text.seek(0)
        yield text

    def value_of(self, place: int) -> Any:
        """For a column, what turns a filled cell's text into a value like the column's own."""
        above = self.dialect.lines_above
        values = self.values[place][above:]
        known = {
            text.strip(): value
            for text, value in zip(self.texts[place][above:], values, strict=True)
        }
        kinds = {type(value) for value in values}
        readers: list[Any] = [
            (float, {int, float}),
            (datetime.fromisoformat, {datetime}),
            (time.fromisoformat, {time}),
        ]

        def value(text: str) -> Any:
            if text in known:
                return known[text]
            for reader, own in readers:
                with suppress(ValueError):
                    if own & kinds or kinds <= {type(None)}:
                        return reader(text)
            return text

        return value


class WorkbookWriter:
    """Into the workbook that was read, unless the table is `long` or came in another format."""

    def __init__(self, file: BinaryIO, source: TableFile, long: bool, suffix: str) -> None:
        self.file = file
        self.source = source if isinstance(source, WorkbookTable) else None
        self.in_place = bool(self.source) and not long
        self.started = False
        if self.source and self.in_place:
            self.book = _load(source.path, keep_vba=suffix == ".xlsm", rich_text=True)
            self.sheet = self.book[self.source.sheet]
        else:
            self.book = openpyxl().Workbook()
            self.sheet = self.book.active

    def write(self, frame: pd.DataFrame) -> None:
        names = self.source.names if self.source else []
        if self.source and self.in_place:
            header = len(self.source.dialect.title) + 1 if self.source.dialect.header else 0
            rows = self.source.lines_of(frame.index)
        else:
            header, first = 1, self.sheet.max_row + 1
            rows = list(range(first, first + len(frame)))
        for column, (name, cells) in enumerate(frame.items(), 1):
            place = names.index(name) if name in names else None
            if header and not self.started and not (self.in_place and place is not None):
                self._put(header, column, str(name))
            origin = (
                name
                if place is not None
                else str(name).removesuffix("_lower").removesuffix("_upper")
            )
            value = (
                self.source.value_of(names.index(origin))
                if self.source and origin in names
                else None
            )
            texts = (
                self.source.texts[place]
                if self.source and self.in_place and place is not None
                else None
            )
            example = None
            for row, cell in zip(
                rows, cells.astype(object).where(cells.notna(), None), strict=True
            ):
                own = self.sheet.cell(row, column)
                example = example or (own if own.is_date else None)
                if cell is None or own.data_type == "f" or (texts and texts[row - 1] == cell):
                    continue
                self._put(row, column, value(cell) if value and isinstance(cell, str) else cell)
                if example and own.is_date:
                    own.number_format = copy(example.number_format)
        self.started = True

    def _put(self, row: int, column: int, value: Any) -> None:
        try:
            cell = self.sheet.cell(row, column)
            cell.value = value.tz_localize(None) if isinstance(value, pd.Timestamp) else value
        except (ValueError, AttributeError, openpyxl().utils.exceptions.IllegalCharacterError):
            raise InputError(
                f"Row {row}, column {column} of a workbook cannot take {value!r}: the cell is "
                "merged, or the value is of a kind that Excel lacks. End --out in .csv."
            ) from None
        if isinstance(value, str):
            cell.data_type = "s"  # never a formula

    def close(self) -> None:
        self.book.save(self.file)
