"""CSV and TSV files, whose cells stay the text that they were."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from pyroimpute.errors import InputError
from pyroimpute.files.tables.base import Part, TableFile
from pyroimpute.files.tables.dialect import (
    MISSING_TOKENS,
    TOTAL,
    decimal_mark,
    find_dialect,
    open_text,
)
from pyroimpute.schema.columns import TextStyle
from pyroimpute.schema.overrides import Overrides, some_of
from pyroimpute.schema.spelling import NUMBER, looks_dated, sample_of
from pyroimpute.schema.tables import TableSchema


def _bare(cells: np.ndarray) -> np.ndarray:
    joined = "".join(cells.tolist())
    if " " in joined or "\t" in joined:
        return np.array([cell.strip() for cell in cells.tolist()], object)
    return cells


def _among(cells: np.ndarray, tokens: Collection[str]) -> np.ndarray:
    return np.fromiter(map(tokens.__contains__, cells.tolist()), bool, len(cells))


class TextTable(TableFile):
    def __init__(self, path: Path, overrides: Overrides, schema: TableSchema | None) -> None:
        self.path, self.dialect = path, find_dialect(path)
        self.names = list(self.dialect.names)
        self.footer: list[list[str]] = []  # rows below the data: bare separators, or totals
        self.chosen_tokens = {token.strip() for token in overrides.missing_tokens}
        self.token_counts: list[Counter[str]] = [Counter() for _ in self.names]
        self.tokens: list[set[str]] = []
        self.notes: list[str] = []
        sample = self._survey(self._counting_tokens(), overrides, schema)
        watched = {"", *MISSING_TOKENS, *self.chosen_tokens}
        columns = [_bare(cells) for cells in sample.to_numpy().T]
        values = [sample_of(cells[~_among(cells, watched)]) for cells in columns]
        self._choose_tokens(values, schema)
        self.text = TextStyle(decimal_mark(values, self.dialect.separator), overrides.day_first)
        self.sample = self._with_holes(sample)
        self._note_layout()

    def parts(self) -> Iterator[Part]:
        return (Part(self._with_holes(frame), frame) for frame in self._frames())

    def _frames(self) -> Iterator[pd.DataFrame]:
        """The data rows. Those that could be the footer wait until more data follows them."""
        waiting: list[list[str]] = []
        first = 1
        for rows in self._rows():
            rows = waiting + rows
            cut = len(rows)
            while cut and self._could_be_footer(rows[cut - 1]):
                cut -= 1
            if cut:
                yield self._frame(rows[:cut], first)
            waiting, first = rows[cut:], first + cut
        # One last row of bare separators is a row of holes. Several are a spreadsheet's padding.
        below_data = first > 1 and len(self.names) > 1
        self.footer = waiting if below_data and (len(waiting) > 1 or any(map(any, waiting))) else []
        if waiting and not self.footer:
            yield self._frame(waiting, first)

    def _could_be_footer(self, row: list[str]) -> bool:
        opening = next((cell.strip() for cell in row if cell.strip()), None)
        return opening is None or (bool(TOTAL.fullmatch(opening)) and not self.dialect.has_totals)

    def _rows(self) -> Iterator[list[list[str]]]:
        width, above = len(self.names), len(self.dialect.title) + len(self.dialect.header)
        with open_text(self.path) as file:
            reader = self.dialect.reader(islice(file, above, None))
            try:
                while rows := list(islice(reader, self.part_rows)):
                    yield rows if set(map(len, rows)) == {width} else self._squared(rows)
            except csv.Error as error:
                raise InputError(
                    f"Cannot read line {above + reader.line_num} of {self.path}: {error}. Look "
                    "there and above for a stray quotation mark."
                ) from None

    def _squared(self, rows: list[list[str]]) -> list[list[str]]:
        """Without blank lines, and with the empty cells that a short row leaves out."""
        width = len(self.names)
        for row in rows:
            if "".join(row[width:]).strip():
                raise InputError(
                    f"A row of {self.path} has {len(row)} cells, but the header has {width}: "
                    f"{self.dialect.separator.join(row)[:80]!r}. Put quotation marks round any "
                    f"cell that holds {self.dialect.separator[0]!r}."
                )
        kept = (row for row in rows if width == 1 or len(row) > 1 or "".join(row).strip())
        return [(row + [""] * width)[:width] for row in kept]

    def _frame(self, rows: list[list[str]], first: int) -> pd.DataFrame:
        index, names = pd.RangeIndex(first, first + len(rows)), pd.Index(self.names, dtype=object)
        return pd.DataFrame(np.array(rows, object), index, names, object, copy=False)

    def _counting_tokens(self) -> Iterator[pd.DataFrame]:
        watched = {"", *MISSING_TOKENS}
        for frame in self._frames():
            for counts, cells in zip(self.token_counts, frame.to_numpy().T, strict=True):
                counts.update(watched.intersection(_bare(cells).tolist()))
            yield frame

    def _choose_tokens(self, values: list[list[str]], schema: TableSchema | None) -> None:
        """Among labels, a token is missing if the file plainly uses it so. NA may be Namibia."""
        columns = {column.name.casefold(): column for column in schema.filled} if schema else {}
        known = {name: columns[key] for name in self.names if (key := name.casefold()) in columns}
        numeric = [
            not known[name].levels
            if name in known
            else 2 * sum(bool(NUMBER.fullmatch(cell) or looks_dated(cell)) for cell in cells)
            >= len(cells)
            for name, cells in zip(self.names, values, strict=True)
        ]
        pairs = zip(self.token_counts, numeric, values, strict=True)
        in_numbers = {
            token
            for counts, number, some in pairs
            if number and (some or schema)
            for token in counts
        }
        used = [
            counts
            for name, counts in zip(self.names, self.token_counts, strict=True)
            if not name.startswith("Unnamed: ")
        ]
        no_empty_cell = not any("" in counts for counts in used)
        in_labels = self.chosen_tokens or in_numbers | ({"NA"} if no_empty_cell else set())
        verdicts: dict[tuple[str, bool], list[str]] = {}
        for name, counts, number in zip(self.names, self.token_counts, numeric, strict=True):
            tokens = MISSING_TOKENS if number else in_labels - {"None", "-"}
            if name in known and not self.chosen_tokens:
                tokens = tokens - known[name].codes.keys()
            self.tokens.append({"", *tokens, *self.chosen_tokens})
            for token in () if number else sorted(counts.keys() - {""}):
                verdicts.setdefault((token, token in self.tokens[-1]), []).append(name)
        for (token, missing), names in verdicts.items():
            verdict = (
                "is read as missing. If it is a label, give --missing ''"
                if missing
                else f"is read as a label. If it means missing, give --missing '{token}'"
            )
            self.notes.append(f"{token} in {some_of(names)} {verdict}.")

    def _with_holes(self, frame: pd.DataFrame) -> pd.DataFrame:
        columns = frame.to_numpy().T.copy()
        for cells, tokens in zip(columns, self.tokens, strict=True):
            cells[_among(_bare(cells), tokens)] = np.nan
        return pd.DataFrame(columns.T, frame.index, frame.columns, object, copy=False)

    def _note_layout(self) -> None:
        if "".join(title := self.dialect.title).strip():
            self.notes.append(f"The table starts on line {len(title) + 1}, below a title.")
        if not self.dialect.header:
            self.notes.append("The first row is data, not a header, so the columns are V1, V2, ...")
        if self.footer:
            self.notes.append(
                f"The last {len(self.footer)} row(s) are totals or bare separators, and are not "
                "data. To have an empty row there drawn, write NA in one of its cells."
            )
