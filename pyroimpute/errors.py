"""Errors whose message is meant for the user."""

import re
from collections.abc import Sequence
from typing import Any


class PyroimputeError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


class InputError(PyroimputeError, ValueError):
    """Data, a mask, a path or an option that cannot be used."""


class ModelFileError(InputError):
    """A file that is not the model that was asked for."""


class NothingToLearnError(InputError):
    """A table with too few rows, or no column that varies."""


class OrderError(InputError):
    """Linked rows that cannot be filled a part at a time."""


class TrainingError(PyroimputeError, RuntimeError):
    """Training went wrong, and its result was discarded."""


class MissingExtraError(PyroimputeError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f"{feature} needs the {extra} extra: pip install 'pyroimpute[{extra}]'")


def printable(text: str, kept: str = "") -> str:
    """With control characters escaped, other than those `kept`, as a terminal would obey them."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]",
        lambda found: found[0] if found[0] in kept else ascii(found[0])[1:-1],
        text,
    )


def some_of(names: Sequence[Any], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)) for name in names[:most]) + more
