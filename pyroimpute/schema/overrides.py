"""What the user says about a table's columns. Nothing here imports pandas."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pyroimpute.errors import InputError

Bounds = tuple[Any, Any]  # numbers or dates; None leaves that side to the data


@dataclass(frozen=True)
class Overrides:
    categorical: Iterable[Hashable] = ()
    numeric: Iterable[Hashable] = ()
    ignore: Iterable[Hashable] = ()
    bounds: Mapping[Any, Bounds] = field(default_factory=dict)
    day_first: bool | None = None
    missing_tokens: Sequence[str] = ()  # in a text file

    def by_column(self, names: Sequence[str]) -> tuple[dict[str, str], dict[str, Bounds]]:
        """Which of the first three each column is listed under, and each column's bounds."""
        said: dict[str, str] = {}
        for option in ("categorical", "numeric", "ignore", "bounds"):
            for name in _named(getattr(self, option), names):
                if name not in names:
                    raise InputError(
                        f"{option} names {name!r}, but the columns are {some_of(names, 20)}."
                    )
                if option != "bounds" and said.setdefault(name, option) != option:
                    raise InputError(f"Column {name!r} cannot be both {said[name]} and {option}.")
        return said, {column_name(name): pair for name, pair in self.bounds.items()}


def _named(listed: Any, names: Sequence[str]) -> list[str]:
    """One entry may list several columns, with commas between, unless it is itself a name."""
    entries = [column_name(each) for each in (listed if _is_list(listed) else [listed])]
    return [
        part.strip()
        for entry in entries
        for part in ([entry] if entry in names else entry.split(","))
    ]


def _is_list(listed: Any) -> bool:
    return isinstance(listed, Iterable) and not isinstance(listed, str)


def column_name(label: Hashable) -> str:
    return str(label).strip()


def some_of(names: Sequence[Any], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)) for name in names[:most]) + more
