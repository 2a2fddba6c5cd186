"""Errors whose message is meant for the user."""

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

    def __init__(self, feature: str, package: str) -> None:
        super().__init__(f"{feature} needs {package}. Install it with: pip install {package}")


def some_of(names: Sequence[Any], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(str(name)) for name in names[:most]) + more
