"""What a column's name and values say that it means: an id, a person, a code, a part of a date."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyroimpute.config import Bounds

FEW_LEVELS = 20
SURVEYED = 200  # of a column's different labels


def named(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|[\W_]|(?<=[a-z])(?=[A-Z]))(?i:{words})(?:$|[\W_\d]|(?=[A-Z]))")


ID_NAME = re.compile(r"(?:^|[\W_])(?i:id|uuid|guid)(?:$|[\W_])|[a-z](?:Id|ID)$|^(?:Unnamed: 0)?$")
PEOPLE = (
    "patient|person|participant|subject|respondent|customer|client|employee|staff|student|pupil|"
    "teacher|doctor|physician|nurse|author|owner|manager|agent|contact|user|member|driver|player"
)
PERSONAL = named(
    rf"(first|last|full|given|family|sur|fore|middle|maiden|nick|{PEOPLE})[\W_]?name|"
    r"e?[\W_]?mail[\W_]?address|street[\W_]?address|ssn|iban|passport"
)
MAY_BE_PERSONAL = named(rf"{PEOPLE}|address|^name$")
PHONE_NAME = named("(tele|cell)?phone|mobile|tel|fax")
REMARK_NAME = named("comments?|remarks?|notes?|feedback|specify|memo")
THING_NAME = named(
    "city|town|county|country|state|region|district|place|product|item|brand|model|team|school|"
    "company|species|type|category|department|job|occupation|station|store|course"
)
CODE_NAME = named(r"zip(code)?|post(al)?[\W_]?code|plz|fips|icd|sku|naics|isco|code")
FULL_NAME = re.compile(r"((Mrs?|Ms|Dr)\.? )?[A-ZÀ-Þ][a-zß-ÿ'-]+,?( [A-ZÀ-Þ][\w'.-]*){1,2}")
CONTACT = re.compile(  # an e-mail address, a telephone number, a link or a path
    r"\S+@\S+\.\w+|\+\d[\d ()./-]{7,}|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}|0\d{1,4}[ /-][\d -]{6,}"
    r"|\w+://\S+|([A-Za-z]:\\|/\w+/).+"
)
TICKS = {"x", "1", "y", "yes", "true", "checked", "on", "✓", "✔"}
CALENDAR = (
    (named("month|mon"), 1, 12),
    (named(r"weekday|dow|day[\W_]?of[\W_]?week"), 0, 7),
    (named(r"doy|yday|day[\W_]?of[\W_]?year"), 1, 366),
    (named("day|dom"), 1, 31),
    (named("week"), 1, 53),
    (named("hour|hr"), 0, 23),
    (named("minute|second"), 0, 59),
    (named("deg|degrees|direction|dir|wd|bearing|heading|azimuth"), 0, 360),
)
CODE = re.compile(r"-[1-9]|-?(9+[6-8]?|(6{2,}|7{2,}|8{2,}))(\.9+)?")
CODE_DATES = (
    "0001-01-01",
    "1753-01-01",
    "1800-01-01",
    "1899-12-30",
    "1899-12-31",
    "1900-01-01",
    "1970-01-01",
)
CODE_SECONDS = np.array(CODE_DATES, "M8[s]").astype(float)
LATEST_DATE = np.datetime64("2099-01-01", "s").astype(float)


def is_id(name: str, values: np.ndarray) -> bool:
    """Whole numbers under a name such as "patient_id", too long to be amounts, or row numbers."""
    if (values % 1).any():
        return False
    if ID_NAME.search(name) or (_is_private(name) and values.min() >= 1e5):
        return True
    if len(np.unique(values)) < len(values) or len(values) < 10:
        return False
    # A run that starts in between may well be of years or ages.
    counting = np.ptp(values) < 1.5 * len(values) and (
        values.min() in (0, 1) or values.min() >= 10_000
    )
    return bool(counting or 1e15 <= values.min() <= values.max() < 1e20)


def is_coded(name: str, values: np.ndarray) -> bool:
    """Postcodes and the like: only those that were seen exist."""
    return bool(CODE_NAME.search(name)) and not (values % 1).any() and values.min() >= 100


def are_codes(cells: Sequence[str]) -> bool:
    """Digits that are a name: too many for a number, or padded with zeros to one width."""
    widths = {len(cell) for cell in cells if cell.isdecimal()}
    padded = sum(cell.isdecimal() and len(cell) > 1 and cell[0] == "0" for cell in cells)
    return (
        max(widths, default=0) > 15 or (padded > 0 and len(widths) == 1) or padded > len(cells) / 4
    )


def _is_private(name: str) -> bool:
    return bool(PERSONAL.search(name) or PHONE_NAME.search(name))


def is_personal(name: str, labels: Sequence[str]) -> bool:
    """Whether a column's different labels say who someone is, or how to reach them."""
    some = [each.strip() for each in labels[:SURVEYED]]
    if PERSONAL.search(name) or 2 * sum(map(bool, map(CONTACT.fullmatch, some))) >= len(some):
        return True
    if PHONE_NAME.search(name) and any(sum(map(str.isdigit, each)) > 5 for each in some):
        return True
    like_names = sum(map(bool, map(FULL_NAME.fullmatch, some))) >= 0.8 * len(some)
    if THING_NAME.search(name):
        return False
    if MAY_BE_PERSONAL.search(name):
        alone = bool(MAY_BE_PERSONAL.fullmatch(name))
        return len(labels) > FEW_LEVELS / (1 + alone) or (
            like_names and (alone or "name" in name.lower())
        )
    return like_names and len(labels) > FEW_LEVELS


def is_remark(name: str, labels: Sequence[str], missing_share: float) -> bool:
    """Optional words about one row, which would be false of another."""
    some = [each.strip() for each in labels[:SURVEYED]]
    words = np.mean([len(each.split()) for each in some])
    if REMARK_NAME.search(name):
        return bool(missing_share > 0.4 or words >= 2)
    sentences = np.mean([each.endswith((".", "!")) for each in some]) > 0.5
    return bool(missing_share > 0.6 and words >= 3 and (sentences or len(labels) > FEW_LEVELS))


def is_tick_box(only_value: str, missing_share: float) -> bool:
    """One value among blanks, where a blank means no."""
    return missing_share > (0.3 if only_value.casefold() in TICKS else 0.5)


def calendar_bounds(name: str, values: np.ndarray) -> Bounds:
    """Of months, hours, compass degrees and the like, where the values fit and fill them."""
    for pattern, low, high in CALENDAR:
        if pattern.search(name) and low <= values.min() and 0.75 * high < values.max() <= high:
            unseen = {7: values.max() < 7, 360: values.max() <= 359}.get(high, False)
            return low + (high == 7 and not unseen), high - unseen
    return None, None


def compact_dates(values: np.ndarray) -> str | None:
    """The format, if whole numbers are dates such as 20210508."""
    for form, low, high, least in (("%Y%m%d", 18e6, 21e6, 3), ("%Y%m", 19e4, 21e4, 8)):
        inside = values[(low < values) & (values < high)]
        if len(inside) > 0.7 * len(values) and not (values % 1).any():
            distinct = np.unique(inside).astype(int).astype(str)
            dates = pd.to_datetime(distinct, format=form, errors="coerce")
            codes = set(values[(values <= low) | (values >= high)].tolist()) <= {99991231}
            if codes and len(distinct) >= least and not dates.hasnans:
                return form
    return None


def looks_like_code(value: float, is_date: bool) -> bool:
    if is_date:
        return value >= LATEST_DATE or value in CODE_SECONDS
    return bool(CODE.fullmatch(f"{value:.10g}"))


def sentinels(values: np.ndarray, is_date: bool) -> tuple[float, ...]:
    """Values such as -999 that stand for no value: repeated, and far from all the others."""
    distinct, counts = np.unique(values, return_counts=True)
    found: list[float] = []
    for _ in range(4):  # either end, and again once the other's codes no longer hide the scale
        distinct, counts = distinct[::-1], counts[::-1]
        outermost = range(min(4, len(distinct) - 2), 0, -1)
        size = next((k for k in outermost if _stand_apart(distinct, counts, k, is_date)), 0)
        found += distinct[:size].tolist()
        distinct, counts = distinct[size:], counts[size:]
    return tuple(sorted(found))


def _stand_apart(distinct: np.ndarray, counts: np.ndarray, size: int, is_date: bool) -> bool:
    """Whether the first so many values, from one end, are codes."""
    own, rest = distinct[:size], distinct[size:]
    gap = abs(own[-1] - rest[0])
    coded = all(looks_like_code(each, is_date) for each in own.tolist())
    if not (coded or (size == 1 and counts[0] >= 3 and own[0] and len(rest) >= FEW_LEVELS)):
        return False
    span = np.ptp(rest[: len(rest) - (len(rest) > 3 and looks_like_code(rest[-1], is_date))])
    if not coded or counts[:size].sum() < 2:
        return bool(gap > (3 if coded else 5) * span and abs(own[-1]) > 10)
    if counts[:size].sum() > 5 * counts[size:].sum():
        return False
    spacing = np.ptp(rest[:6]) / (len(rest[:6]) - 1)
    crosses_zero = own[-1] < 0 <= rest.min() and counts[:size].sum() >= 3
    least = 0.15 * span * (not crosses_zero), (2.9 if len(rest) < 8 else 4) * spacing
    return bool(gap >= max(least))
