"""Arrays and tensors of images, in whatever dtype the user has."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from torch.distributions import constraints

from pyroimpute.batch import Batch
from pyroimpute.errors import InputError
from pyroimpute.holes import mixed_holes

UNSIGNED = (torch.uint8, torch.uint16, torch.uint32)
ROUNDING = 1e-5  # how far outside [0, 1] arithmetic may have pushed a float


def as_tensor(data: Any, name: str = "The images") -> Tensor:
    if isinstance(data, Tensor):
        return data.cpu()
    try:
        array = np.asarray(data)
        return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be an array or a tensor of numbers, not this {type(data).__name__}."
        ) from error


class Pixels:
    """Checked images, shaped (n, channels, height, width), that remember the form they came in.

    `item_shape` says how to read data that has fewer than four axes.
    """

    def __init__(self, data: Any, missing: Any = None, item_shape: tuple[int, ...] = ()) -> None:
        tensor = as_tensor(data)
        self.user_shape = tuple(tensor.shape)
        self.user_device = data.device if isinstance(data, Tensor) else None
        self.user_dtype = data.dtype if isinstance(data, np.ndarray) else None  # keeps byte order
        self.white = _white(tensor.dtype)
        holes = tensor.isnan()
        if isinstance(data, np.ma.MaskedArray):
            holes |= as_tensor(np.ma.getmaskarray(data))
        if missing is not None:
            holes |= _as_mask(missing, self.user_shape)
        shape = (-1, *item_shape) if item_shape else tensor.shape
        self.values, self.missing = tensor.reshape(shape), holes.reshape(shape)
        if tensor.is_floating_point() and tensor.numel():
            low, high = map(float, torch.where(holes, 0, tensor.detach()).aminmax())
            if low < -ROUNDING or high > 1 + ROUNDING:
                raise InputError(
                    f"Pixels given as floats must lie in [0, 1], but these reach "
                    f"{low if low < -ROUNDING else high:g}. Rescale them, or use uint8."
                )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, items: slice | Tensor) -> Batch:
        """Intensities in [0, 1], with the missing cells unknown."""
        missing = self.missing[items]
        values = torch.where(missing, 0.0, self.values[items].float() / self.white)
        return Batch.with_unknown(values, missing)

    def filled(self, intensities: Tensor) -> Tensor:
        """The user's own values, with the holes taken from intensities of the same shape."""
        if not self.values.is_floating_point():
            intensities = (intensities.double() if self.white > 2**24 else intensities) * self.white
            intensities = intensities.round()
        return torch.where(self.missing, intensities.to(self.values.dtype), self.values)

    def like_input(self, values: Tensor) -> Any:
        """Values (..., n, channels, height, width) in the user's shape, as an array or a tensor."""
        values = values.detach().reshape(*values.shape[:-4], *self.user_shape)
        if self.user_device is None:
            return np.asarray(values.numpy(), self.user_dtype)
        return values.to(self.user_device)


def _white(dtype: torch.dtype) -> int:
    if dtype in UNSIGNED:
        return torch.iinfo(dtype).max
    if dtype.is_floating_point or dtype == torch.bool:
        return 1
    raise InputError(
        f"Pixels of type {str(dtype).removeprefix('torch.')} have no clear white level. "
        "Convert them to uint8, uint16 or floats in [0, 1]."
    )


def _as_mask(missing: Any, shape: tuple[int, ...]) -> Tensor:
    """`missing=` as booleans of the data's shape."""
    mask = as_tensor(missing, "missing=")
    if mask.dtype != torch.bool and ((mask != 0) & (mask != 1)).any():
        raise InputError("missing= must hold only True, where a value is missing, and False.")
    if len(shape) == 4 and mask.dim() == 3 and len(mask) == shape[0] > 1:
        if len(mask) == shape[1]:
            raise InputError(
                f"missing= of shape {tuple(mask.shape)} could be one mask for each image or for "
                "each channel. Give it four axes."
            )
        mask = mask[:, None]
    try:
        return (mask != 0).expand(shape)
    except RuntimeError:
        raise InputError(
            f"The mask has shape {tuple(mask.shape)}, which does not fit data of shape {shape}."
        ) from None


@dataclass(frozen=True)
class PixelUnits:
    """Pixels from 0 to `white`. Likelihoods are of intensities, whatever the white."""

    shape: tuple[int, ...]
    white: int

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(0, self.white)

    def usual_holes(self, events: Tensor, generator: Generator) -> Tensor:
        holes = mixed_holes(len(events), self.shape[1:], generator)
        return holes.expand(-1, *self.shape).reshape(events.shape)

    def spreads(self, events: Tensor) -> Tensor:
        return events.new_tensor(self.white)

    def hiding(self, events: Tensor, holes: Tensor) -> Batch:
        known = ~events.isnan()
        cells = events.nan_to_num().float() / self.white, known & ~holes, known & holes
        return Batch(*(each.reshape(-1, *self.shape) for each in cells))

    def completed(self, events: Tensor, values: Tensor, means: bool = False) -> Tensor:
        return events.where(~events.isnan(), values.reshape(events.shape).to(events) * self.white)

    def log_slopes(self, events: Tensor, hidden: Tensor) -> float:
        return 0.0
