"""A DataFrame or a 2-D array as a model reads it, and filled in the form that it came in."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyroimpute.errors import InputError
from pyroimpute.schema.columns import Cells, TextStyle
from pyroimpute.schema.overrides import column_name, some_of
from pyroimpute.schema.tables import TableSchema, names_of


def as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Tensor):
        data = data.detach().cpu()
        data = (data.float() if data.dtype == torch.bfloat16 else data).numpy()
    try:
        array = np.asanyarray(data)
    except ValueError as error:
        raise InputError(f"A table's rows must all have one length: {error}") from None
    if array.ndim != 2 or array.dtype.kind not in "fiubOU":
        raise InputError(
            "A table must be a DataFrame or a 2-D array of real numbers or labels, with a row for "
            f"each item, not this {type(data).__name__} of shape {array.shape}."
        )
    return pd.DataFrame(array.astype(array.dtype.newbyteorder("="), copy=False))


def _as_series(cells: Any, index: pd.Index) -> pd.Series:
    """Naming the dtype keeps pandas from inferring another for objects."""
    if type(cells) is pd.arrays.NumpyExtensionArray:
        cells = cells.to_numpy()
    return pd.Series(cells, index, cells.dtype, copy=False)


def _are_names(listed: Any) -> bool:
    return all(isinstance(each, str) for each in listed)


def as_mask(missing: Any, frame: pd.DataFrame) -> np.ndarray:
    """From a mask that broadcasts to the table, or from the names of whole columns."""
    listed = [missing] if isinstance(missing, str) else missing
    if isinstance(listed, list | tuple | set | pd.Index) and _are_names(listed):
        names = names_of(frame)
        if unknown := [name for name in map(column_name, listed) if name not in names]:
            raise InputError(
                f"The mask names {some_of(unknown)}, but the columns are {some_of(names, 20)}."
            )
        missing = np.isin(names, list(map(column_name, listed)))
    if isinstance(missing, pd.DataFrame) and set(missing) == set(frame):
        missing = missing[frame.columns]
    mask = np.asarray(missing.cpu() if isinstance(missing, Tensor) else missing)
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise InputError("missing= must hold only True, where a value is missing, and False.")
    try:
        return np.broadcast_to(mask.astype(bool), frame.shape)
    except ValueError:
        raise InputError(
            f"missing= has shape {mask.shape}, which does not fit a table of shape {frame.shape}."
        ) from None


class Rows:
    """`numbers` is (the schema's filled columns, n), with NaN where unknown."""

    def __init__(
        self, schema: TableSchema, data: Any, missing: Any = None, text: TextStyle | None = None
    ) -> None:
        self.schema, self.data, self.frame = schema, data, as_frame(data)
        self.series = [each for _, each in self.frame.items()]
        self.places = self._places()
        self.masked = as_mask(False if missing is None else missing, self.frame)
        self.cells = [
            Cells(column, self.series[place], text, self.masked[:, place])
            for column, place in zip(schema.filled, self.places, strict=True)
        ]
        self.numbers = np.array([cells.numbers for cells in self.cells])

    def _places(self) -> list[int]:
        """Where each filled column is in the data: by name or, in an array, by position."""
        named = isinstance(self.data, pd.DataFrame)
        names = names_of(self.frame) if named else [each.name for each in self.schema.columns]
        if len(names) != len(self.series):
            raise InputError(
                f"The model takes rows of {len(names)} columns, but these have {len(self.series)}."
            )
        wanted = [column.name for column in self.schema.filled]
        places = {name: place for place, name in enumerate(names)}
        # A name that differs only in case will do, unless it is another column's own.
        loose = {name.casefold(): place for name, place in places.items() if name not in wanted}
        places = {
            name: loose[name.casefold()] for name in wanted if name.casefold() in loose
        } | places
        if lacking := [name for name in wanted if name not in places]:
            raise InputError(
                f"The table has no column {some_of(lacking)}, which the model was fitted on. Add "
                "it: it may be empty."
            )
        return [places[name] for name in wanted]

    @cached_property
    def events(self) -> Tensor:
        """The numbers, a row at a time."""
        return torch.from_numpy(self.numbers.T.copy())

    def strangers(self) -> dict[str, list[Any]]:
        """By column, the labels that the model never saw."""
        return {cells.column.name: cells.strangers for cells in self.cells if cells.strangers}

    def holes_left(self) -> dict[str, int]:
        """By column, the holes that will not be filled."""
        others = sorted(set(range(len(self.series))) - set(self.places))
        holes = {
            str(self.frame.columns[place]): int(
                (self.series[place].isna() | self.masked[:, place]).sum()
            )
            for place in others
        }
        return {name: count for name, count in holes.items() if count}

    def completed(self, numbers: np.ndarray) -> Any:
        """The user's table with its holes taken from `numbers`."""
        frame, columns = self.frame, [series.array for series in self.series]
        for place, cells, own in zip(self.places, self.cells, numbers, strict=True):
            if cells.holes.any():
                columns[place] = cells.filled(own[cells.holes])
        index = pd.RangeIndex(len(frame))
        result = pd.DataFrame({k: _as_series(each, index) for k, each in enumerate(columns)}, index)
        if isinstance(self.data, pd.DataFrame):
            result.index, result.columns, result.attrs = frame.index, frame.columns, frame.attrs
            return result
        if isinstance(self.data, Tensor):
            return torch.tensor(result.to_numpy()).to(self.data)
        dtype = np.asarray(self.data).dtype
        return np.array(result.to_numpy(), str if dtype.kind == "U" else dtype)


def notices(strangers: dict[str, list[Any]], holes_left: dict[str, int]) -> list[str]:
    unknown = [
        f"Column {name!r} has labels that the model never saw: {some_of(labels)}. They are kept, "
        "and not used."
        for name, labels in strangers.items()
    ]
    return unknown + [
        f"Column {name!r} is not in the model, so it keeps its {count:,} hole{'s' * (count > 1)}."
        for name, count in holes_left.items()
    ]
