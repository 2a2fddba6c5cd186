"""Tables as users hold them, as pandas frames, and back."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyroimpute.config import column_name
from pyroimpute.errors import InputError, MissingExtraError, some_of


def is_foreign(data: Any) -> bool:
    """Whether it is a frame of a library other than pandas."""
    return type(data).__module__.partition(".")[0] in ("polars", "pyarrow")


def _narwhals() -> Any:
    try:
        import narwhals
        import pyarrow  # noqa: F401
    except ImportError:
        raise MissingExtraError("A polars or Arrow table", "frames") from None
    return narwhals


def from_arrow(table: Any, opaque: Iterable[str] = ()) -> pd.DataFrame:
    """Columns that are `opaque`, or that pandas could not hold exactly, stay in Arrow."""
    import pyarrow as pa

    def dtype(kind: Any) -> Any:
        if pa.types.is_integer(kind):  # with holes they would become floats, and lose digits
            return pd.api.types.pandas_dtype(str(kind).replace("u", "U").replace("int", "Int"))
        if (
            pa.types.is_nested(kind)
            or pa.types.is_time(kind)
            or "binary" in str(kind)
            or isinstance(kind, pa.BaseExtensionType)
        ):
            return pd.ArrowDtype(kind)
        return pd.BooleanDtype() if pa.types.is_boolean(kind) else None

    for place, field in enumerate(table.schema):
        if pa.types.is_dictionary(kind := field.type):  # polars' codes are unsigned, unlike pandas'
            signed = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
            table = table.set_column(place, field.name, table.column(place).cast(signed))
    kept = set(opaque)
    others = [place for place, name in enumerate(table.schema.names) if name not in kept]
    frame = table.select(others).to_pandas(
        types_mapper=dtype, ignore_metadata=True, split_blocks=True
    )
    for place, name in enumerate(table.schema.names):
        if name in kept:
            frame.insert(place, name, pd.arrays.ArrowExtensionArray(table.column(place)), True)
    return frame


def as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if is_foreign(data):
        frame = _narwhals().from_native(data, pass_through=True)
        if not isinstance(frame, _narwhals().DataFrame):
            raise InputError(f"A table must be a DataFrame, not this {type(data).__name__}.")
        return from_arrow(frame.to_arrow())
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


def with_columns(data: Any, frame: pd.DataFrame, changed: dict[int, Any]) -> Any:
    """`data`, which is `frame` as the user holds it, with new cells in some of its columns."""
    if is_foreign(data):
        import pyarrow as pa

        own = _narwhals().from_native(data, eager_only=True)
        for place, cells in changed.items():
            name = own.columns[place]
            table = pa.table({name: pa.array(as_series(cells, frame.index), from_pandas=True)})
            column = _narwhals().from_arrow(table, backend=own.implementation)[name]
            own = own.with_columns(
                column if own[name].is_null().all() else column.cast(own.schema[name])
            )
        return own.to_native()
    index = pd.RangeIndex(len(frame))
    columns = {
        k: as_series(changed.get(k, each.array), index) for k, (_, each) in enumerate(frame.items())
    }
    result = pd.DataFrame(columns, index)
    if isinstance(data, pd.DataFrame):
        result.index = frame.index
        result.columns = frame.columns
        result.attrs = frame.attrs
        return result
    if isinstance(data, Tensor):
        return torch.tensor(result.to_numpy()).to(data)
    dtype = np.asarray(data).dtype
    return np.array(result.to_numpy(), str if dtype.kind == "U" else dtype)


def as_series(cells: Any, index: pd.Index) -> pd.Series:
    """Naming the dtype keeps pandas from inferring another for objects."""
    if type(cells) is pd.arrays.NumpyExtensionArray:
        cells = cells.to_numpy()
    return pd.Series(cells, index, cells.dtype, copy=False)


def without_blanks(series: pd.Series) -> pd.Series:
    """Text with nothing in it is a hole, as it is in a file."""
    if series.dtype.kind not in "OU":
        return series
    try:
        blanks = [each for each in series.unique() if isinstance(each, str) and not each.strip()]
    except (TypeError, NotImplementedError):  # lists and the like
        return series
    return series.mask(series.isin(blanks)) if blanks else series


def names_of(frame: pd.DataFrame) -> list[str]:
    names = list(map(column_name, frame.columns))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"More than one column is named {some_of(repeated)}. Rename them.")
    return names


def _are_names(listed: Any) -> bool:
    return all(isinstance(each, str) for each in listed)


def table_mask(missing: Any, frame: pd.DataFrame, option: str = "missing=") -> np.ndarray:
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
        raise InputError(f"{option} must hold only True and False, or else names of columns.")
    try:
        return np.broadcast_to(mask.astype(bool), frame.shape)
    except ValueError:
        raise InputError(
            f"{option} has shape {mask.shape}, which does not fit a table of shape {frame.shape}."
        ) from None
