"""A grid's own values, (n, channels, *grid), as the networks' and back."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pyroimpute.errors import InputError

UNSIGNED = (torch.uint8, torch.uint16, torch.uint32)


def _by_channel(figures: Sequence[float], like: Tensor) -> Tensor:
    return like.new_tensor(figures).view(-1, *[1] * (like.dim() - 2))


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


@dataclass(frozen=True)
class Affine:
    """Each channel less its offset, over its scale. One figure may serve all the channels."""

    offsets: Sequence[float]
    scales: Sequence[float]
    lows: Sequence[float]  # limits of the values that are filled in
    highs: Sequence[float]
    is_density: bool  # the likelihood is, and so depends on the units

    def encode(self, values: Tensor) -> Tensor:
        values = as_real(values)
        return (
            (values - _by_channel(self.offsets, values)) / _by_channel(self.scales, values)
        ).float()

    def decode(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        values = values.to(as_real(torch.empty(0, dtype=dtype)).dtype)
        values = values * _by_channel(self.scales, values) + _by_channel(self.offsets, values)
        return as_dtype(values.clamp(*self.limits(values)), dtype)

    def spreads(self, like: Tensor) -> Tensor:
        return _by_channel(self.scales, like)

    def limits(self, like: Tensor) -> tuple[Tensor, Tensor]:
        return _by_channel(self.lows, like), _by_channel(self.highs, like)

    def log_slopes(self, values: Tensor) -> Tensor:
        """For each cell: what brings the networks' likelihood to these units, or rules it out."""
        (low, high), spreads = self.limits(values), self.spreads(values)
        # Single precision may have moved a value that was drawn at a bound.
        slack = 1e-6 * spreads + 2e-7 * values.detach().abs()
        inside = (values > low + slack) & (values < high - slack)
        slopes = torch.where(inside & self.is_density, -spreads.log(), 0)
        return slopes.masked_fill((values < low - slack) | (values > high + slack), -torch.inf)


@dataclass(frozen=True)
class Vocabulary:
    """Each token as its place among those of training, and NaN for any other."""

    tokens: Sequence[int]  # rising

    def encode(self, values: Tensor) -> Tensor:
        known, values = torch.tensor(self.tokens, device=values.device).double(), values.double()
        places = torch.searchsorted(known, values.contiguous()).clamp(max=len(known) - 1)
        return places.float().where(known[places] == values, torch.nan)

    def decode(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        return as_dtype(
            torch.tensor(self.tokens, device=values.device).double()[values.long()], dtype
        )

    def spreads(self, like: Tensor) -> Tensor:
        return like.new_zeros(())

    def log_slopes(self, values: Tensor) -> Tensor:
        return torch.zeros_like(values).masked_fill(self.encode(values).isnan(), -torch.inf)


Coding = Affine | Vocabulary


def white_of(dtype: torch.dtype) -> int:
    if dtype in UNSIGNED:
        return torch.iinfo(dtype).max
    if dtype.is_floating_point or dtype == torch.bool:
        return 1
    raise InputError(
        f"Pixels of type {str(dtype).removeprefix('torch.')} have no clear white level. "
        "Convert them to uint8, uint16 or floats in [0, 1]."
    )


def intensities(dtype: torch.dtype, is_density: bool = False) -> Affine:
    white = (white_of(dtype),)
    return Affine((0,), white, (0,), white, is_density)
