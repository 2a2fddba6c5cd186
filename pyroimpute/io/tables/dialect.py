"""Finding a text table's separator, header row, quoting, decimal mark and holes."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from pyroimpute.errors import InputError, some_of
from pyroimpute.kinds.table.schema import TableSchema
from pyroimpute.kinds.table.spelling import NUMBER, decimal_votes, looks_dated

SEPARATORS = "\t;|,"  # a tie goes to the first: commas also occur in numbers and in prose
TOTAL = re.compile(r"(grand )?totals?:?|sum:?|```", re.IGNORECASE)
HEAD_LINES = 200
MAX_TITLE_ROWS = 30
BOM = "\ufeff"
# In a column of numbers or dates, these can only mean that the value is missing.
MISSING_TOKENS = frozenset(
    {"?", ".", "-", "--", "#N/A", "<NA>", "NaN", "NaT", "None", "\\N"}
    | {case(word) for word in ("na", "n/a", "nan", "null") for case in (str.lower, str.upper)}
)
ALWAYS_LABELS = frozenset({"None", "-"})


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="surrogateescape", newline="")


@dataclass(frozen=True)
class Dialect:
    separator: str  # with the space that follows it, if one always does
    line_end: str
    bom: str
    title: Sequence[str]  # the lines above the header, as written
    header: Sequence[str]  # its lines, as written; none if the file has no header
    names: Sequence[str]
    quoted: Sequence[bool]  # for each column, whether its cells are quoted without need
    has_totals: bool  # as a label of ordinary rows, so that the last is no footer

    def reader(self, lines: Iterable[str]) -> Any:
        delimiter = self.separator[0]
        spaced = len(self.separator) > 1
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)


def _records(lines: Sequence[str], separator: str) -> list[tuple[int, int, list[str]]]:
    """Each row that is not blank, after the numbers of the lines at which it starts and ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records = []
    start = 0
    try:
        for cells in reader:
            if len(cells) > 1 or "".join(cells).strip():
                records.append((start, reader.line_num, [cell.strip() for cell in cells]))
            start = reader.line_num
    except csv.Error:
        pass  # the full read will report it
    return records


def _usual_width(records: Sequence[tuple[int, int, list[str]]]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(cells) for *_, cells in records if len(cells) > 1)
    return max(widths.items(), key=lambda item: item[::-1], default=(1, 0))


def find_dialect(path: Path) -> Dialect:
    with open_text(path) as file, path.open("rb") as raw:
        lines = list(islice(file, HEAD_LINES))
        bom = BOM * (raw.read(3) == BOM.encode())
    text = "".join(lines)
    if text[:200].count("\0") > len(text[:200]) / 8 or text.startswith(("PK\3\4", "\x1f\udc8b")):
        raise InputError(
            f"{path} is not 8-bit text: it may be UTF-16, a workbook or compressed. Save it as "
            '"CSV UTF-8".'
        )
    parsed = {separator: _records(lines, separator) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=lambda each: _usual_width(parsed[each])[1] or (each == ",") / 2)
    if not (records := parsed[separator]):
        raise InputError(f"{path} is empty.")
    width = _usual_width(records)[0]
    place = _header_place(records, width)
    start, end, names = records[place]
    below = [cells for *_, cells in records[place + 1 :]]
    if _is_data(names, below):
        end = start
        below = [names, *below]
        names = [f"V{k + 1}" for k in range(width)]
    elif len(names) == width - 1:  # a separator ends each row, or R has written row names
        ended = not any(cells[-1] for cells in below if len(cells) == width)
        names = [*names, ""] if ended else ["", *names]
    first = lines[start].rstrip()
    spaced = separator != "\t" and 0 < first.count(separator + " ") == first.count(separator)
    return Dialect(
        separator + " " * spaced,
        re.findall(r"\r\n|\r|\n|$", lines[start])[0] or "\n",
        bom,
        lines[:start],
        lines[start:end],
        [name or f"Unnamed: {k}" for k, name in enumerate(names)],
        [_quoted(k, below, "".join(lines[end:])) for k in range(len(names))],
        sum(any(map(TOTAL.fullmatch, cells)) for cells in below) > 1,
    )


def _header_place(records: Sequence[tuple[int, int, list[str]]], width: int) -> int:
    """The first row that names most of the columns. Titles and group names fill fewer cells."""
    used = [
        any(cells[k : k + 1] != [""] for *_, cells in records if k < len(cells))
        for k in range(width)
    ]
    for place, (_, end, cells) in enumerate(records[:MAX_TITLE_ROWS]):
        named = sum(map(bool, cells))
        full = len(cells) >= max(min(width, 2), width - 1) and 2 * named > sum(used)
        after = records[place + 1 : place + 2]
        # Export details such as "Exported,2024-01-01" can be as wide as a narrow table.
        detail = after and named <= 2 and (len(cells) < width or after[0][0] > end)
        aside = cells[0].startswith(("# ", "sep=")) or (detail and _is_header(after[0][2]))
        if (full or _is_data(cells, [])) and not aside:
            return place
    return 0


def _is_header(cells: Sequence[str]) -> bool:
    return all(cell and cell not in MISSING_TOKENS and not NUMBER.fullmatch(cell) for cell in cells)


def _is_data(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a first row has numbers wherever the others do, and they are not years or 0, 1, 2."""
    numeric = [
        cell
        for k, cell in enumerate(cells)
        if not below
        or 2 * sum(bool(NUMBER.fullmatch(row[k])) for row in below if k < len(row)) > len(below)
    ]
    numbers = [cell for cell in numeric if cell and cell not in MISSING_TOKENS]
    if not numbers or not all(map(NUMBER.fullmatch, numbers)):
        return False
    if len(numbers) >= len(numeric) - (not cells[0]) and all(map(str.isdecimal, numbers)):
        whole = list(map(int, numbers))  # pandas leaves the cell above its index empty
        return len(whole) < 2 or whole != sorted(set(whole)) or 1 < whole[0] < 1800
    return True


def _quoted(column: int, rows: Sequence[Sequence[str]], text: str) -> bool:
    cells = [row[column] for row in rows if column < len(row)]
    plain = [cell for cell in cells if cell and cell not in MISSING_TOKENS][:20]
    plain = [cell for cell in plain if not set(cell) & set('"\r\n' + SEPARATORS)]
    return bool(plain) and all(
        f'"{cell}"' in text
        and not re.search(
            rf"(?:^|[{SEPARATORS}]){re.escape(cell)}[{SEPARATORS}\r\n]", text, re.MULTILINE
        )
        for cell in plain[:5]
    )


def decimal_mark(columns: Iterable[Sequence[str]], separator: str) -> str | None:
    """The file's mark, for the columns that do not show their own. None if nothing shows it."""
    if separator[0] == ",":
        return "."
    votes: Counter[str] = Counter()
    for cells in columns:
        own = decimal_votes(cells)
        votes[","] += own[","] > own["."]
        votes["."] += own["."] > own[","]
        if own[".,"] >= 3 and not own["."] + own[","]:
            # 950 beside 1.234 and 2.500 is in thousands: as decimals, they would have equal places.
            mark = "." if any("." in cell for cell in cells) else ","
            in_thousands = own[".,"] < sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
            votes[".,".replace(mark, "") if in_thousands else mark] += 1
    return max(".,", key=votes.__getitem__) if votes.total() else None


def _bare(cells: list[str]) -> list[str]:
    joined = "\0".join(["", *cells, ""])
    spaced = "\t" in joined or (" " in joined and (" \0" in joined or "\0 " in joined))
    return [cell.strip() for cell in cells] if spaced else cells


class HoleFinder:
    """Which cells are holes. Among labels that takes thought: NA may be Namibia.

    `note` every cell, `decide` once, and then `holes` can tell.
    """

    def __init__(self, names: Sequence[str], chosen: Collection[str]) -> None:
        self.names = names
        self.chosen = {token.strip() for token in chosen}
        self.tokens = sorted({"", *MISSING_TOKENS, *self.chosen})
        self.codes = {token: code for code, token in enumerate(self.tokens, 1)}
        self.held = np.zeros((len(names), 1 + len(self.tokens)), bool)
        self.missing = np.ones_like(self.held)  # until decided, any token is a hole
        self.missing[:, 0] = False

    def _places(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """The rows and columns of the cells that are tokens, and their codes."""
        # In the order in which they were read, which is the order in which they lie in memory.
        flat = _bare(cells.ravel().tolist())
        found = np.frombuffer(bytes(map(self.codes.__contains__, flat)), bool).nonzero()[0]
        rows, columns = np.divmod(found, cells.shape[1])
        return rows, columns, [self.codes[flat[place]] for place in found.tolist()]

    def note(self, cells: np.ndarray) -> None:
        _, columns, codes = self._places(cells)
        self.held[columns, codes] = True

    def holes(self, cells: np.ndarray) -> np.ndarray:
        holes = np.zeros(cells.shape, bool)
        rows, columns, codes = self._places(cells)
        holes[rows, columns] = self.missing[columns, codes]
        return holes

    @property
    def saw_empty_cell(self) -> bool:
        named = [not name.startswith("Unnamed: ") for name in self.names]
        return bool(self.held[named, self.codes[""]].any())

    def decide(self, values: Sequence[Sequence[str]], schema: TableSchema | None) -> list[str]:
        """From a sample of each column's other cells. Returns what the user should be told."""
        columns = {column.name.casefold(): column for column in schema.filled} if schema else {}
        known = [columns.get(name.casefold()) for name in self.names]
        held = [{token for token in self.tokens if own[self.codes[token]]} for own in self.held]
        numeric = [
            not column.levels if column else _mostly_numeric(cells)
            for column, cells in zip(known, values, strict=True)
        ]
        # A token among labels is missing if the file plainly uses it so.
        in_use = set() if self.saw_empty_cell else {"NA"}
        for column, number, cells, own in zip(known, numeric, values, held, strict=True):
            in_use |= own if number and (cells or column) else set()
        verdicts: dict[tuple[str, bool], list[str]] = {}
        for place, (name, column) in enumerate(zip(self.names, known, strict=True)):
            among_labels = (
                set()
                if self.chosen
                else in_use - ALWAYS_LABELS - set(column.codes if column else ())
            )
            tokens = {"", *self.chosen, *(MISSING_TOKENS if numeric[place] else among_labels)}
            self.missing[place, 1:] = [token in tokens for token in self.tokens]
            for token in () if numeric[place] else sorted(held[place] - {""}):
                verdicts.setdefault((token, token in tokens), []).append(name)
        return [_verdict(token, missing, names) for (token, missing), names in verdicts.items()]


def _mostly_numeric(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(NUMBER.fullmatch(cell) or looks_dated(cell)) for cell in cells) >= len(
        cells
    )


def _verdict(token: str, missing: bool, names: Sequence[str]) -> str:
    where = f"{token} in {some_of(names)}"
    if missing:
        return f"{where} is read as missing. If it is a label, give --missing ''."
    return f"{where} is read as a label. If it means missing, give --missing '{token}'."
