"""The grid networks, adapted to values that are not intensities: real numbers, and tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyroimpute.likelihoods.continuous import Moments
from pyroimpute.networks.grid import FullGridEncoder, GridDecoder, PartialGridEncoder
from pyroimpute.networks.interpolation import interpolated, smoothed
from pyroimpute.recipe import GridSize, lattice_rounds

LEAST_CONTRAST, LEAST_SCALE = 0.05, 0.003  # of the data's spread
TOKEN_FEATURES = 48

Encoded = tuple[Tensor, Tensor, Tensor, list[Tensor]]


class FullRealEncoder(FullGridEncoder):
    def __init__(
        self, shape: Sequence[int], latent_dim: int, size: GridSize, centre: float, spread: float
    ) -> None:
        super().__init__(shape, latent_dim, size)
        self.centre, self.spread = centre, spread

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return super().forward((values - self.centre) / self.spread)


class PartialRealEncoder(PartialGridEncoder):
    """Sees the first guess twice: as it is, and in the item's own level and contrast.

    The second lets what is learnt from one picture or recording serve a darker or louder one.
    """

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
        self.centre, self.spread = centre, spread

    def forward(self, values: Tensor, seen: Tensor) -> Encoded:
        marks, grid = seen.to(values), tuple(range(2, values.dim()))
        values = (values - self.centre) / self.spread * marks
        count = marks.sum(grid, keepdim=True)
        level = values.sum(grid, keepdim=True) / count.clamp(min=1)
        squares = ((values - level) * marks).square().sum(grid, keepdim=True)
        contrast = ((squares + 1) / (count + 1) + LEAST_CONTRAST**2).sqrt()
        guess = interpolated(values, seen, level)
        guess = smoothed(guess - level, seen) + level if len(grid) == 2 else guess
        inputs = [(guess - level) / contrast, guess.asinh() / 2, 1 - marks]
        loc, scale, context, skips = self.encode(torch.cat(inputs, 1))
        return loc, scale, context, [*skips, guess, contrast]


class RealDecoder(GridDecoder):
    factors: Tensor
    correlation: Tensor

    def __init__(
        self, shape: Sequence[int], latent_dim: int, size: GridSize, centre: float, spread: float
    ) -> None:
        super().__init__((2 * shape[0], *shape[1:]), latent_dim, size)
        self.centre, self.spread, self.channel_axis = centre, spread, -len(shape)
        rounds = lattice_rounds(len(shape) - 1)
        self.register_buffer("factors", torch.ones(rounds))
        self.register_buffer("correlation", torch.zeros(rounds, shape[0], shape[0]))
        self.correlation.diagonal(0, 1, 2).fill_(1)
        for parameter in self.levels[0].get_submodule(str(size.decoder_blocks[0] + 1)).parameters():
            parameter.data.mul_(0.1)  # so that it starts near the first guess

    def forward(self, latent: Tensor, skips: Sequence[Tensor] = ()) -> Moments:  # type: ignore[override]
        shift, stretch = super().forward(latent, skips[:-2]).chunk(2, self.channel_axis)
        guess, contrast = skips[-2:] if skips else (0.0, 1.0)
        scale = contrast * (stretch - 0.5).clamp(-8, 4).exp() + LEAST_SCALE
        loc = self.centre + self.spread * (guess + contrast * shift)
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
        self.item_shape, self.logits = tuple(shape), nn.Linear(size.channels, tokens)

    def forward(self, latent: Tensor, skips: Sequence[Tensor] = ()) -> Tensor:
        axes = len(self.item_shape)
        features = super().forward(latent, skips).unflatten(-axes, (self.item_shape[0], -1))
        return self.logits(F.silu(features.movedim(-axes, -1)))
