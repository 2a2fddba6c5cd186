"""Numbers and dates as people write them: finding a column's spelling, reading it, writing it."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from pyroimpute.errors import InputError

SAMPLE = 120
LATEST_YEAR = 2040
GROUP_MARKS = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
MINUS = "\N{MINUS SIGN}"
NUMBER = re.compile(
    rf"(?P<sign>[-+({MINUS}]?)(?P<prefix>(?:[A-Z]{{0,2}}[$€£¥₹]\s?)?)[-{MINUS}]?"
    rf"(?P<digits>\d(?:[\d.,{GROUP_MARKS}]*[\d.])?|[.,]\d+)(?P<exponent>[eE][-+]?\d+)?"
    r"(?P<suffix>(?:\s?[%€$£])?)\)?",
    re.ASCII,
)
# pandas guesses none of these.
SHORT_DATES = (
    *(f"%{a}{mark}%{b}{mark}%y" for mark in "/.-" for a, b in ("dm", "md")),
    *(f"%{a}/%{b}/%y %H:%M" for a, b in ("dm", "md")),
    *("%d-%b-%y", "%d %b %y", "%H:%M:%S", "%H:%M"),
)
ZONE = re.compile(r"(?<=:\d\d)(?:\.\d+)?(\s?(?:Z|UTC|[-+]\d\d:?\d\d))$")
DATED = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d\d?|\d:\d\d|\d{4}[-/]\d\d$|^\d\d?/\d{4}$"
    r"|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[-, ]+\d",
    re.IGNORECASE,
)
# A number's digits under each decimal mark. Groups of two are Indian.
DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})([{mark}]\d*)?")
    for mark, group in ((".", f"[,{GROUP_MARKS}]"), (",", f"[.{GROUP_MARKS}]"))
}
EPOCH = np.datetime64(0, "us")


def sample_of(cells: np.ndarray) -> list[str]:
    return [cell.strip() for cell in cells[:: 1 + len(cells) // SAMPLE]]


@dataclass(frozen=True)
class NumberSpelling:
    decimal: str = "."
    group: str = ""  # between thousands
    prefix: str = ""
    suffix: str = ""
    places: int | None = None  # decimals that every cell has, if they all have as many

    def read(self, cells: np.ndarray) -> np.ndarray:
        """NaN where a cell is not a number."""
        if not (self.group or self.prefix or self.suffix):
            with suppress(ValueError):
                if self.decimal == ".":
                    return cells.astype(float)
                swapped = "\0".join(cells).replace(".", "?").replace(",", ".").split("\0")
                return np.array(swapped, object).astype(float).reshape(cells.shape)
        codes, distinct = pd.factorize(cells)
        return np.array([self._number(cell) for cell in distinct], float)[codes]

    def _number(self, cell: str) -> float:
        if not (parts := NUMBER.fullmatch(cell := cell.strip())):
            return float(cell) if cell.lower().lstrip("+-") in ("inf", "infinity") else np.nan
        alike = parts["prefix"].strip() in ("", self.prefix.strip())
        if not alike or parts["suffix"].strip() not in ("", self.suffix.strip()):
            return np.nan
        if self.decimal not in _possible_marks(parts["digits"]):
            return np.nan
        digits = re.sub(rf"[^\d{self.decimal}]", "", parts["digits"]).replace(",", ".")
        negative = any(sign in cell[: parts.start("digits")] for sign in f"-({MINUS}")
        return float(digits + (parts["exponent"] or "")) * (-1 if negative else 1)

    def write(self, values: np.ndarray, decimals: int | None) -> list[str]:
        """`decimals` is how many the values have: None for all their digits."""
        if decimals is None:
            cells = list(map(repr, values.tolist()))
        elif (
            0 < decimals <= 4
            and self.places is None
            and not self.group
            and np.abs(values).max(initial=0) < 1e11
        ):
            cells = list(map("{:.15g}".format, values.tolist()))  # the usual case, made quick
        else:
            form = f"{{:{',' * bool(self.group)}.{max(decimals, self.places or 0)}f}}"
            cells = list(map(form.format, values.tolist()))
            if decimals and self.places is None:
                cells = [cell.rstrip("0").rstrip(".") for cell in cells]
        if self.decimal == "." and not (self.group or self.prefix or self.suffix):
            return cells
        marks = str.maketrans({".": self.decimal, ",": self.group})
        return [
            f"{'-' * (cell[0] == '-')}{self.prefix}{cell.lstrip('-').translate(marks)}{self.suffix}"
            for cell in cells
        ]


def _possible_marks(digits: str) -> str:
    """The decimal marks under which these digits are a number: both for 12 and for 1,234."""
    return "".join(mark for mark, pattern in DIGITS.items() if pattern.fullmatch(digits))


def decimal_votes(cells: Sequence[str]) -> Counter[str]:
    """How many cells are numbers under ".", under ",", and with a mark that could be either."""
    numbers = (parts["digits"] for cell in cells if (parts := NUMBER.fullmatch(cell.strip())))
    return Counter(_possible_marks(digits) for digits in numbers if set(digits) & set(".,"))


def number_spelling(cells: np.ndarray, decimal: str) -> NumberSpelling | None:
    """None unless most cells are numbers. `decimal` decides where the cells themselves do not."""
    sample = sample_of(cells)
    found = [parts for cell in sample if (parts := NUMBER.fullmatch(cell))]
    found = [parts for parts in found if _possible_marks(parts["digits"])]
    if 2 * len(found) <= len(sample):
        return None
    votes = decimal_votes(sample)
    decimal = max(".,", key=lambda mark: (votes[mark], mark == decimal))
    wholes, _, fractions = zip(*(each["digits"].partition(decimal) for each in found), strict=True)
    places = set(map(len, fractions))
    prefix, suffix = (
        Counter(each[part] for each in found).most_common(1)[0][0] for part in ("prefix", "suffix")
    )
    return NumberSpelling(
        decimal,
        next((mark for whole in wholes for mark in whole if not mark.isdigit()), ""),
        prefix,
        suffix,
        places.pop() if len(places) == 1 and fractions[0] else None,
    )


@dataclass(frozen=True)
class DateSpelling:
    format: str
    zone: str = ""  # written after every date, and not counted
    padded: bool = True  # 01/02/2024, not 1/2/2024
    fraction: int = 6  # digits of a second, if the format has them
    first_year: int = 1969  # of the century that years of two digits stand for

    def read(self, cells: np.ndarray) -> np.ndarray:
        """Seconds since 1970 on the clock as written. NaN where a cell is not such a date."""
        codes, distinct = pd.factorize(cells)
        bare = [_zone_apart(cell)[0] if self.zone else cell.strip() for cell in distinct]
        dates = pd.to_datetime(pd.Index(bare, dtype=object), format=self.format, errors="coerce")
        if "%y" in self.format:
            centuries = (self.first_year + 99 - dates.year.fillna(2000)) // 100
            for shift in set(centuries) - {0}:
                dates = dates.where(
                    centuries != shift, dates + pd.DateOffset(years=100 * int(shift))
                )
        seconds = seconds_of(dates.to_numpy())
        for place in np.flatnonzero(np.isnan(seconds))[:SAMPLE]:  # beyond pandas' own years
            with suppress(ValueError, re.error):
                seconds[place] = seconds_of(np.array(datetime.strptime(bare[place], self.format)))
        return seconds[codes]

    def write(self, values: np.ndarray, decimals: int | None) -> list[str]:
        cells = pd.DatetimeIndex(dates_of(values)).strftime(self.format).tolist()
        if self.format.endswith("%f"):
            cells = [cell[: len(cell) - 6 + self.fraction] for cell in cells]
        if not self.padded:
            cells = [re.sub(r"(?<![\d:])0(?=\d(?:[/.\- :,]))", "", cell) for cell in cells]
        return [cell + self.zone for cell in cells]


def seconds_of(dates: np.ndarray) -> np.ndarray:
    return (dates.astype("M8[us]") - EPOCH) / np.timedelta64(1, "s")


def dates_of(seconds: np.ndarray) -> np.ndarray:
    return EPOCH + (seconds * 1e6).round().astype(np.int64).astype("m8[us]")


def _zone_apart(cell: str) -> tuple[str, str]:
    zone = ZONE.search(cell := cell.strip())
    return (cell[: zone.start(1)], zone[1]) if zone else (cell, "")


def looks_dated(cell: str) -> bool:
    return len(cell) < 45 and bool(DATED.search(cell))


def date_spelling(cells: np.ndarray, name: str, day_first: bool | None) -> DateSpelling | None:
    """None unless most cells are dates of one format."""
    sample = sample_of(cells)
    bare = np.array([_zone_apart(cell)[0] for cell in sample], object)
    dated = list(filter(looks_dated, bare))
    if 2 * len(dated) <= len(sample):
        return None
    with warnings.catch_warnings(action="ignore"):  # that a date is not in the order asked for
        guesses = [
            guess_datetime_format(cell, dayfirst=order)
            for cell in dated[:: 1 + len(dated) // 5]
            for order in (False, True)
        ]
    formats = [each for each in dict.fromkeys([*guesses, *SHORT_DATES]) if each and _usual(each)]
    zone = Counter(_zone_apart(cell)[1] for cell in sample).most_common(1)[0][0]
    read = {
        each: DateSpelling(each, zone).read(cells)
        for each in formats
        if 2 * np.isfinite(DateSpelling(each).read(bare)).sum() > len(sample)
    }
    if not read:
        return None
    most = max(np.isfinite(values).sum() for values in read.values())
    first, *others = (each for each, values in read.items() if np.isfinite(values).sum() == most)
    for other in others:
        if (differ := np.abs(read[first] - read[other]) > 0).any():
            # Dots go with the day first wherever they are used.
            day_first = True if day_first is None and "%d.%m" in first + other else day_first
            if day_first is None:
                raise InputError(
                    f"The dates in column {name!r}, such as {cells[differ][0]}, could have the day "
                    "or the month first. Say which with --day-first or --month-first (day_first=)."
                )
            first = first if (first.find("%d") < first.find("%m")) == day_first else other
    spelling = DateSpelling(first, fraction=min(6, len(dated[0].rpartition(".")[2])))
    if "%y" in first:
        spelling = replace(spelling, first_year=_first_year(read[first]))
    values = spelling.read(bare)
    written = values[np.isfinite(values)]
    wanted = bare[np.isfinite(values)]
    options = (spelling, replace(spelling, padded=False))
    return replace(
        max(options, key=lambda each: (wanted == each.write(written, 0)).sum()), zone=zone
    )


def _first_year(seconds: np.ndarray) -> int:
    """Of the latest century that keeps the dates together, and not far in the future."""
    years = np.unique(dates_of(seconds[np.isfinite(seconds)]).astype("M8[Y]").astype(int) + 1970)
    years = np.unique(years % 100)
    gaps = np.diff(years, append=years[0] + 100)
    last = LATEST_YEAR - (LATEST_YEAR - int(years[gaps.argmax()])) % 100
    return last + min(int(gaps.max()) // 2, 20) - 99


def _usual(form: str) -> bool:
    """A year with its month, or a time of day; and never year, day, month."""
    whole = re.search("%[Yy]", form) and re.search("%[mbB]", form)
    return bool(whole or form.startswith("%H:")) and not re.search("%Y.?%d|%[zZ]", form)
