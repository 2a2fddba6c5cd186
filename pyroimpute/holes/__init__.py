"""The missing data that stage two trains on: a mixture of patterns for each kind of data."""

from collections.abc import Callable, Sequence

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from pyroimpute.holes import patterns as p
from pyroimpute.holes.patterns import uniform

# Each entry is a pattern, its share, and how often its complement is taken instead.
Mixture = Sequence[tuple[p.Pattern, float, float]]

WHOLE_IMAGES: Mixture = (
    (p.scattered, 0.14, 0.0),
    (p.boxes, 0.27, 0.25),
    (p.halves, 0.33, 0.5),
    (p.bands, 0.11, 0.6),
    (p.strokes, 0.12, 0.3),
    (p.everything, 0.03, 0.2),
)
# A window sees the edge of a large hole as a half.
_ANY_WINDOW: Mixture = ((p.scattered, 0.06, 0.0), (p.halves, 0.04, 0.5), (p.everything, 0.005, 0.0))
BY_AXES: dict[int, Mixture] = {
    1: (*_ANY_WINDOW, (p.gaps, 0.45, 0.0), (p.short_gaps, 0.3, 0.0), (p.bands, 0.1, 0.0)),
    2: (*_ANY_WINDOW, (p.gaps, 0.5, 0.0), (p.thin_strokes, 0.37, 0.0), (p.bands, 0.03, 0.0)),
    3: (*_ANY_WINDOW, (p.frames, 0.55, 0.0), (p.gaps, 0.2, 0.0), (p.tubes, 0.1, 0.0)),
}
TOKENS: Mixture = (*_ANY_WINDOW, (p.specks, 0.55, 0.0), (p.short_gaps, 0.3, 0.0))
LEAST_ROW_HOLES = 0.25
LEFT_FOR_LATER: Mixture = ((p.halves, 0.3, 0.5), (p.everything, 0.7, 1.0))


def mixed_holes(
    count: int, grid: Sequence[int], generator: Generator, mixture: Mixture = WHOLE_IMAGES
) -> Tensor:
    """(count, 1, *grid), True where missing."""
    device = generator.device
    centres = [(torch.arange(side, device=device) + 0.5) / side for side in grid]
    positions = torch.stack(torch.meshgrid(*centres, indexing="ij"), -1).flatten(0, -2)
    shares = torch.tensor([share for _, share, _ in mixture], device=device)
    choices = torch.multinomial(shares, count, replacement=True, generator=generator)
    holes = torch.empty((count, len(positions)), dtype=torch.bool, device=device)
    for index, (pattern, _, complement) in enumerate(mixture):
        chosen = choices == index
        some = int(chosen.sum())
        flipped = uniform(generator, some, 1) < complement
        holes[chosen] = pattern(some, positions, generator) ^ flipped
    return holes.view(count, 1, *grid)


def in_some_channels(holes: Tensor, channels: int, generator: Generator) -> Tensor:
    """Holes (count, 1, *grid) for separate sensors: some are lost whole, and some are spared."""
    ones = [1] * (holes.dim() - 2)
    way = uniform(generator, len(holes), 1, *ones)
    chosen = uniform(generator, len(holes), channels, *ones) < 0.4
    return torch.where(way < 0.15, chosen, holes & (chosen | (way > 0.4)))


def row_holes(missing: Tensor) -> Callable[[int, Generator], Tensor]:
    """For a table with these holes of its own, a source of holes (count, columns) to train on.

    Half the rows get another row's, so that the model practises what it will meet. Most others lose
    a few cells. A few lose any share, or all, so that the model can fill and score any row.
    """
    shares, patterns = missing.float().mean(0), missing[missing.any(1)]
    weights = shares.sqrt() + 0.1

    def holes(count: int, generator: Generator) -> Tensor:
        own = weights.to(generator.device)
        rate, way, choice = uniform(generator, 3, count, 1)
        usual = ((0.08 + 0.34 * rate) * own / own.mean()).clamp(max=0.75)
        hidden = uniform(generator, count, len(own)) < usual.where(way > 0.1, 1.5 * rate)
        if len(patterns):
            copied = patterns[(choice[:, 0] * len(patterns)).long().to(patterns.device)]
            copied = copied.to(hidden.device)
            # Where holes are few, a column would get too little practice from those alone.
            lacking = (LEAST_ROW_HOLES - copied.float().mean(1, keepdim=True)) * own / own.mean()
            hidden = hidden.where(
                way < 0.5, copied | (uniform(generator, count, len(own)) < lacking)
            )
        # A row with nothing hidden would teach nothing.
        one = torch.multinomial(own, count, replacement=True, generator=generator)
        return hidden | (F.one_hot(one, len(own)).bool() & ~hidden.any(1, keepdim=True))

    return holes
