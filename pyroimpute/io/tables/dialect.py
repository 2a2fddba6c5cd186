"""Finding a text table's separator, header row, quoting and decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyroimpute.config import FileOptions
from pyroimpute.errors import InputError
from pyroimpute.kinds.table.spelling import NUMBER, decimal_votes

SEPARATORS = "\t;|,"  # a tie goes to the first: commas also occur in numbers and in prose
TOTAL = re.compile(
    r"((grand |sub-?)?totals?( \(.*\))?|summe|gesamt|overall"
    r"|sum|averages?|avg\.?|mean|median):?|```",
    re.IGNORECASE,
)
NOTE = re.compile(
    r"(sources?|notes?|data|generated|exported|downloaded|updated|last|copyright)\b.*[ :].|[*©(\[]",
    re.IGNORECASE,
)
COMMENT = re.compile(r"#(?!N/A)")
HEAD_LINES = 200
MAX_TITLE_ROWS = 30
QUOTED = "\ufdd0"  # a noncharacter, which no text holds
BOM = "\ufeff"
# In a column of numbers or dates, these can only mean that the value is missing.
MISSING_TOKENS = frozenset(
    {
        "?",
        ".",
        "-",
        "--",
        "#N/A",
        "<NA>",
        "NaN",
        "NaT",
        "None",
        "\\N",
        "#DIV/0!",
        "#VALUE!",
        "#NULL!",
        "0000-00-00",
    }
    | {case(word) for word in ("na", "n/a", "nan", "null") for case in (str.lower, str.upper)}
)


class Bare(str):
    """A token such as NA without quotation marks, in a column whose other cells have them."""


@dataclass(frozen=True)
class Dialect:
    separator: str  # with the space that follows it, if one always does
    names: Sequence[str]
    line_end: str = "\n"
    bom: str = ""
    title: Sequence[str] = ()  # the lines above the header, as written
    header: Sequence[str] = ()  # its lines, as written; none if the file has no header
    units: Sequence[str] = ()  # lines below it that are not data
    quoted: Sequence[bool] = ()  # for each column, whether its cells are quoted without need
    has_totals: bool = False  # as a label of ordinary rows, so that the last is no footer
    has_hashes: bool = False  # likewise at the start of ordinary rows, which are no comments
    spans: Sequence[tuple[int, int]] = ()  # of aligned columns: where each starts and ends
    flush_right: Sequence[bool] = ()
    is_sliced: bool = False  # some of their cells are blank or hold spaces

    @property
    def lines_above(self) -> int:
        return len(self.title) + len(self.header) + len(self.units)

    def reader(self, lines: Iterable[str]) -> Any:
        if self.is_sliced:
            lines = ("\t".join(_sliced(line, self.spans)) for line in lines if line.strip())
            return csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
        delimiter = self.separator[0]
        spaced = self.separator[-1] == " "
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)

    def marked(self, lines: Iterable[str]) -> Iterable[str]:
        """The csv module does not say which cells were quoted, so quoted tokens get a mark."""
        if not any(self.quoted):
            return lines
        separator = re.escape(self.separator[0])
        tokens = "|".join(map(re.escape, MISSING_TOKENS))
        field = re.compile(rf'"(?<![^{separator} ]")(?=({tokens})"([{separator}\r\n]|$))')
        return (field.sub(f'"{QUOTED}', line) for line in lines)

    def unmarked(self, rows: list[list[str]]) -> list[list[str]]:
        for row in rows if any(self.quoted) else ():
            for place, cell in enumerate(row[: len(self.quoted)]):
                if cell in MISSING_TOKENS:
                    row[place] = Bare(cell) if self.quoted[place] else cell
                elif cell[:1] == QUOTED and cell[1:] in MISSING_TOKENS:
                    row[place] = cell[1:]
        return rows


def _sliced(line: str, spans: Sequence[tuple[int, int]]) -> list[str]:
    cuts = [(before[1] + after[0]) // 2 for before, after in pairwise(spans)]
    if any(line[cut : cut + 1].strip() for cut in cuts):
        raise InputError(f"The line {line.strip()[:80]!r} is not aligned with those above it.")
    return [line[start:end].strip() for start, end in pairwise([0, *cuts, None])]


def _records(lines: Sequence[str], separator: str) -> list[tuple[int, int, list[str]]]:
    """Each row that is not blank, after the numbers of the lines at which it starts and ends."""
    bare = (line.strip() for line in lines) if separator == " " else lines
    reader = csv.reader(bare, delimiter=separator, skipinitialspace=True)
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


def find_dialect(lines: list[str], path: Path, options: FileOptions) -> Dialect:
    """From a file's first lines."""
    bom = BOM * "".join(lines[:1]).startswith(BOM)
    lines = [*(line.removeprefix(BOM) for line in lines[:1]), *lines[1:]]
    text = "".join(lines)
    if text[:200].count("\0") > len(text[:200]) / 8 or text.startswith(("PK\3\4", "\x1f\udc8b")):
        raise InputError(
            f"{path} is not 8-bit text. If it is UTF-16, give --encoding utf-16. If it is a "
            "workbook or compressed, end its name in .xlsx, .zip or .gz."
        )
    if not text.strip():
        raise InputError(f"{path} is empty.")
    separator = options.separator or _separator(lines, options.decimal)
    records = _records(lines, separator)
    spans = _spans(lines, records) if separator == " " else []
    if is_sliced := bool(spans) and any(len(cells) != len(spans) for *_, cells in records):
        records = [(start, end, _sliced(lines[start], spans)) for start, end, _ in records]
    if not records:
        raise InputError(f"Cannot read the first line of {path}. Look for a stray quotation mark.")
    width = _usual_width(records)[0]
    place = _header_place(records, width)
    start, end, names = records[place]
    below = [cells for *_, cells in records[place + 1 :]]
    if not (options.header if options.header is not None else not _is_data(names, below)):
        _check_no_header(records[:place], width, path, options)
        end = start
        below = [names, *below]
        names = [f"V{k + 1}" for k in range(width)]
    elif len(names) == width - 1:
        names = _completed(names, below, path)
    units = takewhile(lambda each: _is_units(each[2], below), records[place + 1 : place + 3])
    last = max((each[1] for each in units if end > start), default=end)
    first = lines[start].rstrip()
    spaced = separator not in "\t " and 0 < first.count(separator + " ") == first.count(separator)
    body = lines[last:]
    return Dialect(
        separator + " " * spaced,
        [name or f"Unnamed: {k}" for k, name in enumerate(names)],
        line_end=re.findall(r"\r\n|\r|\n|$", lines[start])[0] or "\n",
        bom=bom,
        title=lines[:start],
        header=lines[start:end],
        units=lines[end:last],
        quoted=[_quoted(k, below, "".join(body)) for k in range(len(names))],
        has_totals=max(
            Counter(
                _opening(cells) for cells in below if TOTAL.fullmatch(_opening(cells))
            ).values(),
            default=0,
        )
        > 1,
        has_hashes=sum(bool(COMMENT.match(cells[0])) and len(cells) == width for cells in below)
        > max(2, len(below) / 5),
        spans=spans,
        flush_right=[
            sum(bool(line[a : a + 1].strip()) for line in lines)
            < sum(bool(line[b - 1 : b].strip()) for line in lines)
            for a, b in spans
        ],
        is_sliced=is_sliced,
    )


def _opening(cells: Sequence[str]) -> str:
    return next((cell.strip() for cell in cells if cell.strip()), "")


def _separator(lines: Sequence[str], decimal: str | None) -> str:
    lines = [line for line in lines if not line.startswith("# ")] or lines
    parsed = {separator: _records(lines, separator) for separator in SEPARATORS + " "}
    rows = {separator: _usual_width(records)[1] for separator, records in parsed.items()}
    separator = max(SEPARATORS, key=lambda each: rows[each] or (each == ",") / 2)
    # One column of 71,8 and 84,9 has no separator, unless its first numbers count the rows.
    cells = [cells for *_, cells in parsed[","]]
    if separator == "," and cells and (len(cells[0]) == 1 or decimal == ","):
        numbers = [bool(re.fullmatch(r"-?[\d.]+(,\d+)?", ",".join(row))) for row in cells[1:]]
        if np.mean(numbers or 0) > 0.5 and [row[0] for row in cells[1:4]] != ["1", "2", "3"]:
            separator = ";"
    if 2 * rows[separator] > len(parsed[separator]):
        return separator
    words = [row for *_, row in parsed[" "][1:]]
    counted = [row for row in words if len(row) > 1 and any(map(NUMBER.fullmatch, row))]
    is_table = (
        2 * len(counted) > len(words) > 1 and max(len(row) for *_, row in parsed[" "][:3]) > 1
    )
    return (
        " "
        if is_table and (rows[" "] > 0.9 * len(words) or _spans(lines, parsed[" "]))
        else separator
    )


def _spans(
    lines: Sequence[str], records: Sequence[tuple[int, int, list[str]]]
) -> list[tuple[int, int]]:
    """Of columns that are aligned: stretches between places that every line leaves blank."""
    own = [lines[start].rstrip() for start, *_ in records]
    if not any("  " in line for line in own):
        return []
    inked = "".join(
        "x" if "".join(marks).strip() else " " for marks in zip_longest(*own, fillvalue="")
    )
    spans: list[tuple[int, int]] = []
    opened = None  # the start of a cell's first word, which has no name above it
    for start, end in (found.span() for found in re.finditer("x+", inked)):
        name, *cells = (line[start:end].strip() for line in own)
        before = [line[slice(*spans[-1])].strip() for line in own] if spans else []
        if not name and 2 * sum(map(bool, map(NUMBER.fullmatch, before))) > len(before):
            opened = opened or start
        elif spans and not opened and not (name and any(cells)):  # a second word
            spans[-1] = spans[-1][0], end
        else:
            spans.append((opened or start, end))
            opened = None
    return spans if len(spans) > 1 else []


def _check_no_header(
    above: Sequence[tuple[int, int, list[str]]], width: int, path: Path, options: FileOptions
) -> None:
    names = above[-1][2] if above and options.header is None else []
    if 1 < len(names) < width and _is_header(names) and not COMMENT.match(names[0]):
        raise InputError(
            f"The header of {path} has {len(names)} names, but its rows have {width} cells. Name "
            "every column. If that line is only a title, give --no-header."
        )


def _completed(names: list[str], below: Sequence[Sequence[str]], path: Path) -> list[str]:
    """A header that is one name short: a separator ends each row, or R has written row names."""
    if not any(cells[-1] for cells in below if len(cells) > len(names)):
        return [*names, ""]
    firsts = [cells[0] for cells in below]
    counts = all(map(str.isdecimal, firsts)) and sorted(firsts, key=int) == firsts
    if len(set(firsts)) == len(firsts) and (counts or not any(map(NUMBER.fullmatch, firsts))):
        return ["", *names]
    raise InputError(
        f"The header of {path} has {len(names)} name(s), but its rows have {len(names) + 1} cells. "
        "Name every column, or say how it is written with --sep and --decimal."
    )


def _numeric_places(below: Sequence[Sequence[str]], width: int) -> list[int]:
    return [
        k
        for k in range(width)
        if 2 * sum(bool(NUMBER.fullmatch(row[k])) for row in below if k < len(row)) > len(below)
    ]


def _is_units(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row under the header has words, and no value, where the others have numbers."""
    if "-" in cells and set(cells) <= {"", "-"} and not any("-" in row for row in below[2:]):
        return True
    numeric = _numeric_places(below, len(cells))
    own = [cells[k] for k in numeric if cells[k] not in ("", *MISSING_TOKENS)]
    if not own or any(
        re.fullmatch(r"[<>≤≥=]* ?[-+]?([\d.,]+|inf)|.?\d[\d.,]*.?", cell) for cell in own
    ):
        return False
    others = [(k, cell) for k, cell in enumerate(cells) if cell and k not in numeric]
    usual = any(row[k : k + 1] == [cell] for k, cell in others for row in below[2:])
    return (len(own) > 1 and not usual) or all(cell[0] in "([-" for _, cell in others)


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
        # A line with a hash may be the header itself, as numpy writes it.
        comment = (
            COMMENT.match(cells[0])
            and after
            and (len(cells) != width or COMMENT.match(after[0][2][0]) or _is_header(after[0][2]))
            and cells[0] != "#"
        )
        aside = comment or cells[0].startswith("sep=") or (detail and _is_header(after[0][2]))
        if (full or _is_data(cells, [])) and not aside:
            return place
    return 0


def _is_header(cells: Sequence[str]) -> bool:
    return all(cell and cell not in MISSING_TOKENS and not NUMBER.fullmatch(cell) for cell in cells)


def _is_data(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a first row has numbers wherever the others do, and they are not years or 0, 1, 2."""
    places = _numeric_places(below, len(cells)) if below else list(range(len(cells)))
    numeric = [cells[k] for k in places]
    numbers = [cell for cell in numeric if cell and cell not in MISSING_TOKENS]
    if not numbers or not all(map(NUMBER.fullmatch, numbers)):
        return False
    if below and len(numbers) == len(numeric) and _names_a_scale(cells, places, below):
        return False
    if len(numbers) >= len(numeric) - (not cells[0]) and all(map(str.isdecimal, numbers)):
        whole = list(map(int, numbers))  # pandas leaves the cell above its index empty
        return len(whole) < 2 or whole != sorted(set(whole)) or 1 < whole[0] < 1800
    return True


def _names_a_scale(cells: Sequence[str], places: list[int], below: Sequence[Sequence[str]]) -> bool:
    """Such as wavelengths: numbers that rise or fall along the row, unlike those under them."""

    def numbers(row: Sequence[str]) -> np.ndarray:
        own = [row[k].replace(",", ".") if k < len(row) else "" for k in places]
        return pd.to_numeric(np.array(own, object), errors="coerce").astype(float)

    own, rest = numbers(cells), pd.DataFrame(map(numbers, below))
    steps = np.diff(own)
    if len(own) < 2 or len(rest) < 5 or not ((steps > 0).all() or (steps < 0).all()):
        return False
    low, high = rest.min().to_numpy(), rest.max().to_numpy()
    outside = (own < 2 * low - high) | (own > 2 * high - low)
    alike = ((rest.diff(axis=1).iloc[:, 1:] * steps).fillna(1) > 0).all(axis=1).mean() > 0.2
    even = np.ptp(steps) <= 1e-6 * abs(steps[0])
    return bool(outside.mean() > 0.5 or (not alike and len(own) >= (4 if even else 8)))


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
        if own[".,"] >= (1 if separator[0] == ";" else 3) and not own["."] + own[","]:
            # 950 beside 1.234 and 2.500 is in thousands: as decimals, they would have equal places.
            mark = "." if any("." in cell for cell in cells) else ","
            in_thousands = own[".,"] < sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
            votes[".,".replace(mark, "") if in_thousands else mark] += 1
    return max(".,", key=votes.__getitem__) if votes.total() else None
