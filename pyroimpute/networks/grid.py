"""Convolutional networks for items shaped (channels, *grid).

Nothing runs at full size: the first layer halves every axis and the last doubles it. Levels go on
halving until few cells are left, and dense layers then see the whole item.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyroimpute.devices import quick_arithmetic
from pyroimpute.networks.layers import Convolution, Doubling, GaussianHead, dense_block, grid_block
from pyroimpute.recipe import GridSize

BOTTOM_CHANNELS = 16


class _Pyramid:
    """The levels that an item of a given shape passes through, finest first."""

    def __init__(self, shape: Sequence[int], size: GridSize) -> None:
        self.grid, self.axes = tuple(shape[1:]), len(shape) - 1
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
