"""Signals, fields, volumes and clips, which hold measurements; and tokens, which are labels."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self, cast

import torch
from msgspec import Meta
from torch import Generator, Tensor

from pyroimpute.batch import Batch
from pyroimpute.config import FullSettings
from pyroimpute.errors import InputError
from pyroimpute.kinds.base import Hyperparameters
from pyroimpute.kinds.data import ArrayData, as_tensor
from pyroimpute.kinds.grid.encoding import Affine, Vocabulary
from pyroimpute.kinds.grid.holes import BY_AXES, TOKENS, Mixture, in_some_channels, mixed_holes
from pyroimpute.kinds.grid.hyperparameters import token_hyperparameters
from pyroimpute.kinds.grid.loading import series_mask
from pyroimpute.kinds.grid.networks import (
    FullTokenEncoder,
    PartialRealEncoder,
    PartialTokenEncoder,
    RealDecoder,
    TokenDecoder,
)
from pyroimpute.kinds.grid.schema import GridSchema, RealSchema
from pyroimpute.kinds.window_gaussian import window_length
from pyroimpute.likelihoods import Likelihood, Tokens
from pyroimpute.randomness import private_generator
from pyroimpute.sampling.inference import Member, mean
from pyroimpute.training.loader import Loader

MAX_TOKENS = 10_000
SURVEY_CELLS = 1 << 22
CAP_SHARE = 0.01  # an extreme value that is this common is a limit, as when a sensor saturates
TOKEN_WINDOW = 64
GUESS_CELLS = 192  # in the window of a signal's first guess
TRIAL_ITEMS = 128
TRIAL_GAP = 8
GUESS_ITEMS = 2000  # that it is fitted on


class _ChannelsLast(ArrayData):
    """Held as (n, channels, time), as the networks take it."""

    def __init__(self, data: Any, missing: Any) -> None:
        shape = as_tensor(data).shape
        super().__init__(data, None, (*shape, 1)[:2] if len(shape) == 1 else shape[-2:])
        self.values = self.values.mT.contiguous()
        self.missing = self.missing.mT.contiguous()
        if missing is not None:
            self.missing = self.missing | self.marked(missing)

    def marked(self, missing: Any) -> Tensor:
        return series_mask(missing, self.user_shape).reshape(self.values.mT.shape).mT

    def like_input(self, values: Tensor) -> Any:
        return super().like_input(values.mT)


class ArraySchema(GridSchema):
    """Channels are separate sensors, and items keep their own resolution."""

    @property
    @abstractmethod
    def contents(self) -> str: ...

    @property
    def hole_mixture(self) -> Mixture:
        return BY_AXES[self.axes]

    def __str__(self) -> str:
        channels, *grid = self.shape
        size = f"{'in windows of' if self.windowed else 'of size'} {' x '.join(map(str, grid))}"
        return f"{self.contents}, {size}, {channels} channel{'s' * (channels > 1)}"

    @classmethod
    def migrate_settings(cls, settings: dict[str, Any], version: int) -> None:
        """Up to format 2, tokens were an array with a vocabulary."""
        if settings["schema"].get("tokens"):
            settings["kind"] = "tokens"

    def read(self, x: Any, missing: Any = None) -> ArrayData:
        """(n, channels, *grid). The n may be left out, and so may a lone channel."""
        shape = tuple(as_tensor(x).shape)
        if self.channels_last:
            if not 1 <= len(shape) <= 3 or (shape[-1] if len(shape) > 1 else 1) != self.shape[0]:
                raise InputError(
                    f"The model takes data shaped like (n, time, {self.shape[0]}), not {shape}."
                )
            return self.check(_ChannelsLast(x, missing))
        item = (self.shape[0], *shape[-self.axes :])
        if len(shape) < self.axes or not _fits(shape[: -self.axes], self.shape[0]) or 0 in item:
            grid = ", ".join(map(str, self.shape))
            raise InputError(f"The model takes data shaped like (n, {grid}), not {shape}.")
        return self.check(ArrayData(x, missing, item))

    def holes(self, count: int, generator: Generator) -> Tensor:
        holes = mixed_holes(count, self.shape[1:], generator, self.hole_mixture)
        return in_some_channels(holes, self.shape[0], generator) if self.shape[0] > 1 else holes


@dataclass(frozen=True, kw_only=True)
class SignalSchema(ArraySchema, RealSchema):
    name = "array"

    offsets: tuple[float, ...]  # all four are for each channel
    scales: tuple[float, ...]
    lows: tuple[float | None, ...]
    highs: tuple[float | None, ...]

    @classmethod
    def describe(cls, parts: Sequence[ArrayData], shape: tuple[int, ...], windowed: bool) -> Self:
        figures = [_channel_figures(parts, channel) for channel in range(shape[0])]
        offsets, scales, lows, highs = zip(*figures, strict=True)
        return cls(
            shape=shape, windowed=windowed, offsets=offsets, scales=scales, lows=lows, highs=highs
        )

    @property
    def contents(self) -> str:
        return ("signals", "fields", "volumes or clips")[self.axes - 1]

    def coding(self, dtype: torch.dtype) -> Affine:
        lows = [-math.inf if low is None else low for low in self.lows]
        highs = [math.inf if high is None else high for high in self.highs]
        return Affine(self.offsets, self.scales, lows, highs, is_density=True)

    def hyperparameters(self, size: str, parts: Sequence[ArrayData]) -> Hyperparameters:
        usual = super().hyperparameters(size, parts)
        if self.axes > 1:
            return usual
        lengths = torch.cat([torch.full((len(part),), part.values.shape[-1]) for part in parts])
        length = min(self.shape[1], window_length(lengths, self.shape[0], GUESS_CELLS))
        networks = replace(usual.partial.networks, guess_length=length if length > 2 else 0)
        return replace(usual, partial=replace(usual.partial, networks=networks))

    def initialise(self, member: Member, loader: Loader, parts: Sequence[ArrayData]) -> None:
        encoder = cast(PartialRealEncoder, member.stage.encoder)
        if gaussian := encoder.gaussian:
            chosen = loader.training[0, :GUESS_ITEMS]
            batch = loader.dataset[chosen].to(gaussian.mean.device)
            weights = batch.values.new_ones((len(batch), self.shape[1] - gaussian.length + 1))
            generator = private_generator(loader.seed, device=weights.device)
            windows = sum(
                len(part) * max(0, part.values.shape[-1] - gaussian.length + 1) for part in parts
            )
            gaussian.fit(
                batch.values.mT,
                batch.seen.mT,
                weights,
                generator,
                count=min(windows, weights.numel()),
                symmetry="stationary"
                if self.windowed or self.shape[1] > 2 * gaussian.length
                else "none",
            )
            encoder.choose_guess(_with_short_gaps(batch[:TRIAL_ITEMS]))

    @torch.no_grad()
    def calibrate(self, member: Member, loader: Loader) -> None:
        """Networks that only add noise to a nearly exact first guess are turned down."""
        decoder = cast(RealDecoder, member.stage.decoder)
        if self.axes == 1:
            held_out = loader.dataset[loader.held_out[0, :TRIAL_ITEMS]]
            batch = _with_short_gaps(held_out.to(decoder.factors.device))
            guess = member.stage.encode(batch).skips[-2]
            wanted, shifts = (
                (each - guess)[batch.hidden] for each in (batch.values, mean([member], batch))
            )
            if (wanted - shifts).norm() > wanted.norm():
                decoder.shrink_shifts(float((wanted @ shifts / (shifts @ shifts)).clamp(min=0)))
        super().calibrate(member, loader)


@dataclass(frozen=True, kw_only=True)
class TokenSchema(ArraySchema):
    name = "tokens"
    networks = FullTokenEncoder, PartialTokenEncoder, TokenDecoder
    hole_mixture = TOKENS
    may_be_aligned = False

    tokens: Annotated[tuple[int, ...], Meta(max_length=MAX_TOKENS)]  # the vocabulary

    @classmethod
    def describe(cls, parts: Sequence[ArrayData], shape: tuple[int, ...], windowed: bool) -> Self:
        return cls(shape=shape, windowed=windowed, tokens=_vocabulary(parts))

    @classmethod
    def window(cls, axes: int) -> tuple[int, ...]:
        return (TOKEN_WINDOW,) if axes == 1 else super().window(axes)

    @property
    def contents(self) -> str:
        return f"sequences of {len(self.tokens):,} tokens"

    @property
    def network_arguments(self) -> dict[str, float]:
        return {"tokens": len(self.tokens)}

    def coding(self, dtype: torch.dtype) -> Vocabulary:
        return Vocabulary(self.tokens)

    def likelihood(self, settings: FullSettings) -> Likelihood:
        return Tokens(len(self.tokens))

    def hyperparameters(self, size: str, parts: Sequence[ArrayData]) -> Hyperparameters:
        return token_hyperparameters(size, self.shape)

    def with_stand_ins(self, batch: Batch) -> Batch:
        return batch


def _fits(leading: tuple[int, ...], channels: int) -> bool:
    return (leading[-1:] == (channels,) and len(leading) <= 2) or (
        channels == 1 and len(leading) < 2
    )


def _vocabulary(parts: Sequence[ArrayData]) -> tuple[int, ...]:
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
    parts: Sequence[ArrayData], channel: int
) -> tuple[float, float, float | None, float | None]:
    every = 1 + sum(part.missing[:, 0].numel() for part in parts) // SURVEY_CELLS // 2 * 2
    pairs = (
        (each[:, channel].flatten()[::every] for each in (part.values, part.missing))
        for part in parts
    )
    known = torch.cat([values.double()[~missing] for values, missing in pairs])
    if not len(known):
        raise InputError(f"Channel {channel} has no value at all. Leave it out.")
    least = known.min().item()
    most = known.max().item()
    low = least if (known == least).double().mean() > CAP_SHARE else 0.0 if least >= 0 else None
    high = most if (known == most).double().mean() > CAP_SHARE else None
    if len(known) * CAP_SHARE < 3:  # too few to tell a limit from chance
        low, high = (least, most) if least == most else (0.0 if least >= 0 else None, None)
    return known.mean().item(), known.std(correction=0).item() or 1.0, low, high


def _with_short_gaps(batch: Batch) -> Batch:
    """Signals with a quarter of each channel hidden, and the next channel's gaps beside them."""
    channels, moments = (
        torch.arange(side, device=batch.values.device) for side in batch.values.shape[1:]
    )
    gap = min(TRIAL_GAP, 1 + len(moments) // 8)
    return batch.hide((moments // gap + channels[:, None]) % 4 == 1)
