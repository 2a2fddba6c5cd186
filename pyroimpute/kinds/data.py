"""The user's data as tensors, and the way back to the form that it came in."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pyroimpute.errors import InputError


class Data(ABC):
    """`values` is (n, *event), and `missing` has that shape."""

    values: Tensor
    missing: Tensor

    def events(self) -> Tensor:
        """As `predictive` has them: real numbers, with NaN in the holes."""
        return self.values

    @abstractmethod
    def scored(self, mask: Any) -> tuple[Tensor, Tensor]:
        """Events to score, and the cells that a mask for the data as it came marks."""

    @abstractmethod
    def restore(self, values: Tensor) -> Any:
        """The user's data, with its holes taken from `values`."""

    @abstractmethod
    def restore_each(self, completions: Iterable[Tensor]) -> Any:
        """Several, laid out as `impute` lays out draws."""

    def choose(self, where: Any, fill_all: bool) -> None:
        """Which holes to fill: those that a mask marks, and also any that do not apply."""
        if where is not None:
            raise InputError("where= is for tables. Mark an array's holes with missing=.")

    def notices(self, filling: bool) -> list[str]:
        """What the user should know of how it was read."""
        return []


class ArrayData(Data):
    """An array or a tensor. `item_shape` says how to read one that lacks a leading axis or two."""

    def __init__(self, data: Any, missing: Any = None, item_shape: tuple[int, ...] = ()) -> None:
        tensor = as_tensor(data)
        if tensor.is_complex():
            raise InputError("The data is complex. Give its two parts as two channels.")
        self.user_shape = tuple(tensor.shape)
        self.user_device = data.device if isinstance(data, Tensor) else None
        self.user_dtype = data.dtype if isinstance(data, np.ndarray) else None  # keeps byte order
        self.values = tensor.reshape(-1, *item_shape) if item_shape else tensor
        holes = tensor.isnan()
        if isinstance(data, np.ma.MaskedArray):
            holes |= as_tensor(np.ma.getmaskarray(data))
        self.missing = holes.reshape(self.values.shape)
        if missing is not None:
            self.missing = self.missing | self.marked(missing)

    def __len__(self) -> int:
        return len(self.values)

    def marked(self, missing: Any) -> Tensor:
        """A mask for the data as it came, shaped like `values`."""
        channelled = len(self.user_shape) == self.values.dim()
        return as_mask(missing, self.user_shape, channelled).reshape(self.values.shape)

    def extremes(self) -> tuple[float, float]:
        """The least and greatest of 0 and the values that are not missing."""
        if not self.values.numel():
            return 0, 0
        values = self.values.detach()
        low, high = (
            (values if values.is_floating_point() else values.double())
            .masked_fill(self.missing, 0)
            .aminmax()
        )
        return float(low), float(high)

    def events(self) -> Tensor:
        events = as_real(self.values).masked_fill(self.missing, torch.nan)
        came_without_channels = len(self.user_shape) < events.dim() > 2 and events.shape[1] == 1
        return events.squeeze(1) if came_without_channels else events

    def scored(self, mask: Any) -> tuple[Tensor, Tensor]:
        return as_real(self.values).masked_fill(self.missing, torch.nan), self.marked(mask)

    def restore(self, values: Tensor) -> Any:
        if values.dtype != self.values.dtype == torch.uint16:  # which `where` may not take
            values = as_dtype(values.where(self.missing, self.values.to(values)), torch.uint16)
        elif values.dtype != self.values.dtype:
            values = as_dtype(values, self.values.dtype).where(self.missing, self.values)
        return self.like_input(values)

    def like_input(self, values: Tensor) -> Any:
        values = values.detach().reshape(*values.shape[: -self.values.dim()], *self.user_shape)
        if self.user_device is None:
            return np.asarray(values.numpy(), self.user_dtype)
        return values.to(self.user_device)

    def restore_each(self, completions: Iterable[Tensor]) -> Any:
        return self.restore(cast(Tensor, completions))


def as_tensor(data: Any, name: str = "The data") -> Tensor:
    if isinstance(data, Tensor):
        return data.cpu()
    try:
        array = np.asarray(data)
        return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be an array or a tensor of numbers, not this {type(data).__name__}."
        ) from error


def as_mask(missing: Any, shape: tuple[int, ...], channelled: bool) -> Tensor:
    """`missing=` as booleans of the data's shape."""
    mask = as_tensor(missing, "missing=")
    if mask.dtype != torch.bool and ((mask != 0) & (mask != 1)).any():
        raise InputError("missing= must hold only True, where a value is missing, and False.")
    if channelled and mask.dim() == len(shape) - 1 and len(mask) == shape[0] > 1:
        if len(mask) == shape[1]:
            raise InputError(
                f"missing= of shape {tuple(mask.shape)} could be one mask for each item or for "
                f"each channel. Give it {len(shape)} axes."
            )
        mask = mask[:, None]
    try:
        return (mask != 0).expand(shape)
    except RuntimeError:
        raise InputError(
            f"The mask has shape {tuple(mask.shape)}, which does not fit data of shape {shape}."
        ) from None


def as_real(values: Tensor) -> Tensor:
    """In single precision, unless that would lose digits."""
    return (
        values.double()
        if values.element_size() > 2 and values.dtype != torch.float32
        else values.float()
    )


def as_dtype(values: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype == torch.bool:
        return values > 0.5
    if not dtype.is_floating_point:
        values = values.round().clamp(torch.iinfo(dtype).min, min(torch.iinfo(dtype).max, 2**62))
    return values.to(dtype)
