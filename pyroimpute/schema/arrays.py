"""What a model records about signals, fields, volumes, clips and tokens."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import torch
from torch import Tensor

from pyroimpute.batch import Batch
from pyroimpute.errors import InputError
from pyroimpute.schema.codings import Affine, Coding, Vocabulary
from pyroimpute.schema.grids import Grids, as_tensor

MAX_CHANNELS = 64
MAX_TOKENS = 10_000
SURVEY_CELLS = 1 << 22
CAP_SHARE = 0.01  # an extreme value that is this common is a limit, as when a sensor saturates


def check_finite(grids: Grids) -> Grids:
    if grids.values.is_floating_point() and (wrong := grids.values.isinf() & ~grids.missing).any():
        place = tuple(wrong.view(grids.user_shape).nonzero()[0].tolist())
        raise InputError(f"The value at {place} is infinite. Give it a number, or make it NaN.")
    return grids


@dataclass(frozen=True)
class ArraySchema:
    kind: ClassVar[str] = "array"
    resizes: ClassVar[bool] = False
    shape: tuple[int, ...]  # channels, and one to three further axes: a whole item, or a window
    windowed: bool  # the training items were larger than `shape`
    tokens: Sequence[int] = ()  # the vocabulary, if the values are labels
    offsets: Sequence[float] = ()  # the rest are for each channel of numbers
    scales: Sequence[float] = ()
    lows: Sequence[float | None] = ()
    highs: Sequence[float | None] = ()

    @classmethod
    def describing(
        cls, parts: Sequence[Grids], shape: tuple[int, ...], windowed: bool, tokens: bool
    ) -> "ArraySchema":
        if tokens:
            return cls(shape, windowed, _vocabulary(parts))
        figures = [_channel_figures(parts, channel) for channel in range(shape[0])]
        return cls(shape, windowed, (), *map(tuple, zip(*figures, strict=True)))

    def __str__(self) -> str:
        channels, *grid = self.shape
        noun = ("signals", "fields", "volumes or clips")[len(grid) - 1]
        noun = f"sequences of {len(self.tokens):,} tokens" if self.tokens else noun
        size = f"{'in windows of' if self.windowed else 'of size'} {' x '.join(map(str, grid))}"
        return f"{noun}, {size}, {channels} channel{'s' * (channels > 1)}"

    def coding(self, dtype: torch.dtype) -> Coding:
        if self.tokens:
            return Vocabulary(self.tokens)
        lows = [-math.inf if low is None else low for low in self.lows]
        highs = [math.inf if high is None else high for high in self.highs]
        return Affine(self.offsets, self.scales, lows, highs, is_density=True)

    def coded_bounds(self) -> list[tuple[float, float]]:
        """Each channel's least and greatest value, as the networks see them."""
        coding = cast(Affine, self.coding(torch.float64))
        bounds = torch.tensor([coding.lows, coding.highs], dtype=torch.float64, device="cpu")
        return list(map(tuple, coding.encode(bounds).T.tolist()))

    def read(self, data: Any, missing: Any = None, any_size: bool = False) -> Grids:
        """(n, channels, *grid). The n may be left out, and so may a lone channel."""
        shape, axes = tuple(as_tensor(data).shape), len(self.shape) - 1
        item = (self.shape[0], *shape[-axes:])
        if len(shape) < axes or not _fits(shape[:-axes], self.shape[0]) or 0 in item:
            grid = ", ".join(map(str, self.shape))
            raise InputError(f"The model takes data shaped like (n, {grid}), not {shape}.")
        if not any_size and item != self.shape:
            raise InputError(
                f"This needs items of the model's own shape, {self.shape}, not {item}."
            )
        return check_finite(Grids(data, missing, item))

    def frame(self, batch: Batch) -> "Unframed":
        return Unframed(batch)


@dataclass(frozen=True)
class Unframed:
    batch: Batch

    def with_truth(self, values: Tensor) -> Batch:
        return replace(self.batch, values=values)

    def restore(self, values: Tensor) -> Tensor:
        return values


def _fits(leading: tuple[int, ...], channels: int) -> bool:
    return (leading[-1:] == (channels,) and len(leading) <= 2) or (
        channels == 1 and len(leading) < 2
    )


def _vocabulary(parts: Sequence[Grids]) -> tuple[int, ...]:
    known = (part.values.double()[~part.missing].unique() for part in parts)
    tokens = torch.cat(list(known)).unique()
    if (tokens % 1).any():
        raise InputError("Tokens must be whole numbers. For measurements, leave out kind=tokens.")
    if len(tokens) > MAX_TOKENS:
        raise InputError(
            f"There are {len(tokens):,} different tokens, over the limit of {MAX_TOKENS:,}. Use "
            "characters or a smaller vocabulary."
        )
    return tuple(tokens.long().tolist())


def _channel_figures(
    parts: Sequence[Grids], channel: int
) -> tuple[float, float, float | None, float | None]:
    every = 1 + sum(part.missing[:, 0].numel() for part in parts) // SURVEY_CELLS // 2 * 2
    pairs = (
        (each[:, channel].flatten()[::every] for each in (part.values, part.missing))
        for part in parts
    )
    known = torch.cat([values.double()[~missing] for values, missing in pairs])
    if not len(known):
        raise InputError(f"Channel {channel} has no value at all. Leave it out.")
    least, most = known.min().item(), known.max().item()
    low = least if (known == least).double().mean() > CAP_SHARE else 0.0 if least >= 0 else None
    high = most if (known == most).double().mean() > CAP_SHARE else None
    if len(known) * CAP_SHARE < 3:  # too few to tell a limit from chance
        low, high = (least, most) if least == most else (0.0 if least >= 0 else None, None)
    return known.mean().item(), known.std(correction=0).item() or 1.0, low, high
