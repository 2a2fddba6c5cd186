"""Arrays and tensors of images, signals, volumes or tokens, in whatever dtype the user has."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyroimpute.batch import Batch
from pyroimpute.errors import InputError
from pyroimpute.schema.codings import Coding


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


class Grids:
    """Values shaped (n, channels, *grid) and their holes, which remember the form they came in.

    `item_shape` says how to read data that lacks the first axis, or the second.
    """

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

    def marked(self, missing: Any) -> Tensor:
        """A mask for the data as it came, shaped like `values`."""
        channelled = len(self.user_shape) == self.values.dim()
        return as_mask(missing, self.user_shape, channelled).reshape(self.values.shape)

    def __len__(self) -> int:
        return len(self.values)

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

    def like_input(self, values: Tensor) -> Any:
        """Values (..., n, channels, *grid) in the user's shape, as an array or a tensor."""
        values = values.detach().reshape(*values.shape[: -self.values.dim()], *self.user_shape)
        if self.user_device is None:
            return np.asarray(values.numpy(), self.user_dtype)
        return values.to(self.user_device)


def coded(coding: Coding, values: Tensor, missing: Tensor) -> Batch:
    """As the networks see them, with the missing cells unknown."""
    return Batch.with_unknown(coding.encode(values), missing)
