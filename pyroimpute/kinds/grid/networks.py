"""Convolutional networks for items shaped (channels, *grid).

Nothing runs at full size: the first layer halves every axis and the last doubles it. Levels go on
halving until few cells are left, and dense layers then see the whole item.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, cast

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional as F

from pyroimpute.batch import Batch
from pyroimpute.config import Depth, Width
from pyroimpute.devices import quick_arithmetic
from pyroimpute.kinds.grid.continuous import Moments, lattice_rounds
from pyroimpute.kinds.grid.interpolation import interpolated, smoothed
from pyroimpute.kinds.window_gaussian import WindowGaussian
from pyroimpute.layers import Convolution, Doubling, GaussianHead, dense_block, grid_block

BOTTOM_CHANNELS = 16
LEAST_CONTRAST = 0.05  # of the data's spread
LEAST_SCALE = 0.003  # of the data's spread
GUESS_SPREADS = math.exp(0.5)  # so that a signal's spreads start as the Gaussian's
CLEAR_GAIN = 0.8  # the Gaussian's error over interpolation's, below which it is the first guess
TOKEN_FEATURES = 48
Encoded = tuple[Tensor, Tensor, Tensor, list[Tensor]]


@dataclass(frozen=True, kw_only=True)
class GridSize:
    """How large one encoder and its decoder are."""

    channels: Width  # at the finest level; `widening` times as many below it
    hidden: Width  # of the dense layers
    encoder_blocks: tuple[Depth, Depth, Depth]  # residual: finest level, each other level, dense
    decoder_blocks: tuple[Depth, Depth, Depth]
    bottom_cells: Width = 64  # levels halve the grid until no more than this are left
    widening: Annotated[int, Meta(ge=1, le=4)] = 2
    # Moments in the window of a signal's Gaussian first guess. With 0 the guess is interpolation.
    guess_length: Annotated[int, Meta(ge=0, le=256)] = 0


class _Pyramid:
    """The levels that an item of a given shape passes through, finest first."""

    def __init__(self, shape: Sequence[int], size: GridSize) -> None:
        self.grid = tuple(shape[1:])
        self.axes = len(shape) - 1
        levels = 1
        while math.prod(math.ceil(side / 2**levels) for side in self.grid) > size.bottom_cells:
            levels += 1
        self.bottom = [math.ceil(side / 2**levels) for side in self.grid]
        self.padded = [side * 2**levels for side in self.bottom]
        self.channels = [size.channels] + [size.widening * size.channels] * (levels - 1)

    def blocks(self, level: int, counts: Sequence[int]) -> list[nn.Module]:
        return [grid_block(self.axes, self.channels[level]) for _ in range(counts[min(level, 1)])]

    def pad(self, items: Tensor) -> Tensor:
        extra = [padded - side for padded, side in zip(self.padded, self.grid, strict=True)]
        items = F.pad(items, [amount for after in reversed(extra) for amount in (0, after)])
        return items.movedim(1, -1).contiguous()

    def crop(self, items: Tensor) -> Tensor:
        return items.movedim(-1, 1)[tuple(map(slice, (None, None, *self.grid)))]


class _Trunk(nn.Module):
    """An item to its features at each level, and one vector that sums it up."""

    def __init__(self, shape: Sequence[int], size: GridSize) -> None:
        super().__init__()
        self.pyramid = pyramid = _Pyramid(shape, size)
        widths = [shape[0], *pyramid.channels]
        self.levels = nn.ModuleList(
            nn.Sequential(
                Convolution(pyramid.axes, widths[level], width, 3 if level else 4, stride=2),
                *(pyramid.blocks(level, size.encoder_blocks) or [nn.SiLU()]),
            )
            for level, width in enumerate(pyramid.channels)
        )
        self.narrow = nn.Linear(widths[-1], BOTTOM_CHANNELS)
        self.dense = nn.Sequential(
            nn.Linear(BOTTOM_CHANNELS * math.prod(pyramid.bottom), size.hidden),
            *(dense_block(size.hidden) for _ in range(size.encoder_blocks[2])),
            nn.LayerNorm(size.hidden),
        )

    def forward(self, items: Tensor) -> tuple[list[Tensor], Tensor]:
        features = [self.pyramid.pad(items)]
        with quick_arithmetic(self, items):
            for level in self.levels:
                features.append(level(features[-1]))
            narrow = self.narrow(features[-1])
        return features[1:], self.dense(narrow.to(items).flatten(1))


class FullGridEncoder(nn.Module):
    """Stage one's encoder: whole items to a Gaussian's location and scale."""

    def __init__(self, shape: Sequence[int], latent_dim: int, size: GridSize) -> None:
        super().__init__()
        self.trunk = _Trunk(shape, size)
        self.head = GaussianHead(size.hidden, latent_dim)

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return self.head(self.trunk(values)[1])


class PartialGridEncoder(nn.Module):
    """Stage two's encoder: the seen part to the flow's base and context, and the skips."""

    def __init__(
        self,
        shape: Sequence[int],
        latent_dim: int,
        size: GridSize,
        context_dim: int,
        inputs: int = 0,
    ) -> None:
        super().__init__()
        self.trunk = _Trunk((inputs or 2 * shape[0], *shape[1:]), size)
        self.head = GaussianHead(size.hidden, latent_dim)
        self.context = nn.Linear(size.hidden, context_dim)

    def forward(self, values: Tensor, seen: Tensor) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        return self.encode(torch.cat([values, (~seen).to(values)], 1))

    def encode(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        features, summary = self.trunk(inputs)
        loc, scale = self.head(summary)
        return loc, scale, self.context(summary), [*features, summary]


class GridDecoder(nn.Module):
    """Latents (..., n, latent_dim) to one output for each cell, (..., n, *shape).

    The skips of n items are added to all their latents, so the encoder runs once for all draws.
    """

    def __init__(self, shape: Sequence[int], latent_dim: int, size: GridSize) -> None:
        super().__init__()
        self.pyramid = pyramid = _Pyramid(shape, size)
        widths = [shape[0], *pyramid.channels]
        self.embed = nn.Linear(latent_dim, size.hidden)
        self.dense = nn.Sequential(
            *(dense_block(size.hidden) for _ in range(size.decoder_blocks[2])),
            nn.SiLU(),
            nn.Linear(size.hidden, BOTTOM_CHANNELS * math.prod(pyramid.bottom)),
        )
        self.widen = Convolution(pyramid.axes, BOTTOM_CHANNELS, widths[-1])
        self.levels = nn.ModuleList(
            nn.Sequential(
                *pyramid.blocks(level, size.decoder_blocks),
                nn.SiLU(),
                Doubling(pyramid.axes, width, widths[level], overlap=level == 0),
            )
            for level, width in enumerate(pyramid.channels)
        )

    def forward(self, latent: Tensor, skips: Sequence[Tensor] = ()) -> Tensor:
        def joined(features: Tensor, level: int) -> Tensor:
            if not skips:
                return features
            return (features.unflatten(0, (-1, len(skips[level]))) + skips[level]).flatten(0, 1)

        features = self.dense(joined(self.embed(latent.reshape(-1, latent.shape[-1])), -1))
        with quick_arithmetic(self, latent):
            features = self.widen(features.unflatten(1, (*self.pyramid.bottom, -1)))
            for level in reversed(range(len(self.levels))):
                features = self.levels[level](joined(features, level))
        output = self.pyramid.crop(features.to(latent))
        return output.reshape(*latent.shape[:-1], *output.shape[1:])


class FullRealEncoder(FullGridEncoder):
    def __init__(
        self, shape: Sequence[int], latent_dim: int, size: GridSize, centre: float, spread: float
    ) -> None:
        super().__init__(shape, latent_dim, size)
        self.centre = centre
        self.spread = spread

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return super().forward((values - self.centre) / self.spread)


class PartialRealEncoder(PartialGridEncoder):
    """Sees the first guess twice: as it is, and in the item's own level and contrast.

    The second lets what is learnt from one picture or recording serve a darker or louder one.
    """

    interpolates: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        latent_dim: int,
        size: GridSize,
        context_dim: int,
        centre: float,
        spread: float,
    ) -> None:
        super().__init__(shape, latent_dim, size, context_dim, inputs=3 * shape[0])
        self.centre = centre
        self.spread = spread
        self.gaussian = WindowGaussian(size.guess_length, shape[0]) if size.guess_length else None
        if self.gaussian:
            self.register_buffer("interpolates", torch.zeros((), dtype=torch.bool))

    @torch.no_grad()
    def choose_guess(self, batch: Batch) -> None:
        """The networks learn spikes and steps sooner from a straight line, so that has the edge."""
        errors = []
        for choice in (False, True):
            self.interpolates.fill_(choice)
            guess = self.centre + self.spread * self(batch.values, batch.seen)[3][-2]
            errors.append((guess - batch.values)[batch.hidden].abs().sum())
        self.interpolates.copy_(errors[0] > CLEAR_GAIN * errors[1])

    def forward(self, values: Tensor, seen: Tensor) -> Encoded:
        marks = seen.to(values)
        grid = tuple(range(2, values.dim()))
        values = (values - self.centre) / self.spread * marks
        count = marks.sum(grid, keepdim=True)
        level = values.sum(grid, keepdim=True) / count.clamp(min=1)
        squares = ((values - level) * marks).square().sum(grid, keepdim=True)
        contrast = ((squares + 1) / (count + 1) + LEAST_CONTRAST**2).sqrt()
        if self.gaussian and not self.interpolates:
            guess, unit, _ = (each.mT for each in self.gaussian(values.mT, seen.mT))
            unit = GUESS_SPREADS * unit
        else:
            guess = interpolated(values, seen, level)
            guess = smoothed(guess - level, seen) + level if len(grid) == 2 else guess
            unit = contrast
        # This is asinh, whose own kernel is ten times as slow.
        squashed = (guess.abs() + (guess.square() + 1).sqrt()).log() * guess.sign()
        inputs = [(guess - level) / contrast, squashed / 2, 1 - marks]
        loc, scale, context, skips = self.encode(torch.cat(inputs, 1))
        return loc, scale, context, [*skips, guess, unit]


class RealDecoder(GridDecoder):
    factors: Tensor
    correlation: Tensor

    def __init__(
        self, shape: Sequence[int], latent_dim: int, size: GridSize, centre: float, spread: float
    ) -> None:
        super().__init__((2 * shape[0], *shape[1:]), latent_dim, size)
        self.centre = centre
        self.spread = spread
        self.channel_axis = -len(shape)
        rounds = lattice_rounds(len(shape) - 1)
        self.register_buffer("factors", torch.ones(rounds))
        self.register_buffer("correlation", torch.zeros(rounds, shape[0], shape[0]))
        self.correlation.diagonal(0, 1, 2).fill_(1)
        for parameter in self.last_layer.parameters():
            parameter.data.mul_(0.1)  # so that it starts near the first guess

    @torch.no_grad()
    def shrink_shifts(self, factor: float) -> None:
        """Multiplies the corrections to the first guess."""
        channels = len(self.correlation[0])
        for parameter in self.last_layer.parameters():
            parameter.unflatten(0, (-1, 2, channels))[:, 0] *= factor
            parameter.copy_(parameter.half())  # as a model file holds it

    @property
    def last_layer(self) -> nn.Module:
        return cast(nn.Sequential, self.levels[0])[-1]

    def forward(self, latent: Tensor, skips: Sequence[Tensor] = ()) -> Moments:  # type: ignore[override]
        shift, stretch = super().forward(latent, skips[:-2]).chunk(2, self.channel_axis)
        guess, unit = skips[-2:] if skips else (0.0, 1.0)
        scale = unit * (stretch - 0.5).clamp(-8, 4).exp() + LEAST_SCALE
        loc = self.centre + self.spread * (guess + unit * shift)
        return Moments(loc, self.spread * scale, self.factors, self.correlation)


def _embedded(embedding: nn.Embedding, codes: Tensor) -> Tensor:
    return embedding(codes.long()).movedim(-1, 2).flatten(1, 2)


def _feature_shape(shape: Sequence[int]) -> tuple[int, ...]:
    return shape[0] * TOKEN_FEATURES, *shape[1:]


class FullTokenEncoder(FullGridEncoder):
    def __init__(self, shape: Sequence[int], latent_dim: int, size: GridSize, tokens: int) -> None:
        super().__init__(_feature_shape(shape), latent_dim, size)
        self.embedding = nn.Embedding(tokens, TOKEN_FEATURES)

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return super().forward(_embedded(self.embedding, values))


class PartialTokenEncoder(PartialGridEncoder):
    """A hole is one more token."""

    def __init__(
        self, shape: Sequence[int], latent_dim: int, size: GridSize, context_dim: int, tokens: int
    ) -> None:
        super().__init__(shape, latent_dim, size, context_dim, inputs=_feature_shape(shape)[0])
        self.embedding = nn.Embedding(tokens + 1, TOKEN_FEATURES)

    def forward(self, values: Tensor, seen: Tensor) -> Encoded:
        return self.encode(_embedded(self.embedding, (values + 1) * seen))


class TokenDecoder(GridDecoder):
    def __init__(self, shape: Sequence[int], latent_dim: int, size: GridSize, tokens: int) -> None:
        super().__init__((shape[0] * size.channels, *shape[1:]), latent_dim, size)
        self.item_shape = tuple(shape)
        self.logits = nn.Linear(size.channels, tokens)

    def forward(self, latent: Tensor, skips: Sequence[Tensor] = ()) -> Tensor:
        axes = len(self.item_shape)
        features = super().forward(latent, skips).unflatten(-axes, (self.item_shape[0], -1))
        return self.logits(F.silu(features.movedim(-axes, -1)))
