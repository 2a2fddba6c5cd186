"""The kinds of data. Each is a subclass of `Schema`, and is found here by its name."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, TypeVar

from pyroimpute.config import KINDS, DataOptions, one_of
from pyroimpute.errors import InputError
from pyroimpute.kinds.base import Hyperparameters, Schema, TrainingPlan

__all__ = ["Hyperparameters", "Schema", "TrainingPlan", "kind_named", "kind_of", "register_kind"]

# By name, so that only a table pays for importing pandas.
_BUILT_IN = {
    "table": "table.schema.TableSchema",
    "linked table": "table.linked.schema.LinkedSchema",
    "grid": "grid.schema.GridSchema",
    "image": "grid.images.ImageSchema",
    "figure": "grid.images.FigureSchema",
    "bitmap": "grid.images.BitmapSchema",
    "photograph": "grid.images.PhotographSchema",
    "tokens": "grid.arrays.TokenSchema",
    **dict.fromkeys(("array", "signal", "video", "volume"), "grid.arrays.SignalSchema"),
}
_registered: dict[str, type[Schema]] = {}
Kind = TypeVar("Kind", bound=type[Schema])


def register_kind(kind: Kind) -> Kind:
    """Lets `fit(data, kind=kind.name)` train it, and `load` open its model files."""
    if kind.name in _BUILT_IN:
        raise InputError(f"{kind.name!r} is the name of a built-in kind. Choose another.")
    _registered[kind.name] = kind
    return kind


def kind_named(name: str) -> type[Schema]:
    if name not in _BUILT_IN:
        return _registered[one_of("kind", name, [*KINDS, *_registered])]
    module, _, kind = _BUILT_IN[name].rpartition(".")
    return getattr(import_module(f"{__name__}.{module}"), kind)


def kind_of(data: Any, options: DataOptions) -> type[Schema]:
    return kind_named("table" if _axes(data) == 2 and not options.channels_last else "grid")


def _axes(data: Any) -> int:
    if isinstance(data, Sequence) and not isinstance(data, str) and data:
        return 1 + _axes(data[0])
    return getattr(data, "ndim", 2 * hasattr(data, "columns"))
