"""The holes that stage two trains on: a mixture of patterns, for grids with any number of axes.

A pattern takes a count, the cells' positions (cells, axes) in the unit cube and a generator,
and returns (count, cells), True where a cell is missing.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Generator, Tensor

from pyroimpute.randomness import uniform

Pattern = Callable[[int, Tensor, Generator], Tensor]
STROKE_SEGMENTS = 6
# Each entry is a pattern, its share, and how often its complement is taken instead.
Mixture = Sequence[tuple[Pattern, float, float]]


def _along_one_axis(count: int, positions: Tensor, generator: Generator) -> Tensor:
    return positions.T[(uniform(generator, count) * positions.shape[1]).long()]


def scattered(count: int, positions: Tensor, generator: Generator) -> Tensor:
    return uniform(generator, count, len(positions)) < uniform(generator, count, 1)


def boxes(count: int, positions: Tensor, generator: Generator) -> Tensor:
    centre, size = uniform(generator, 2, count, 1, positions.shape[1])
    return ((positions - 0.15 - 0.7 * centre).abs() < 0.1 + 0.35 * size).all(-1)


def halves(count: int, positions: Tensor, generator: Generator) -> Tensor:
    """All on one side of a cut, which is likeliest near the middle."""
    cut = uniform(generator, 2, count, 1).mean(0)
    return _along_one_axis(count, positions, generator) > cut


def bands(count: int, positions: Tensor, generator: Generator) -> Tensor:
    centre, width = uniform(generator, 2, count, 1)
    return (_along_one_axis(count, positions, generator) - centre).abs() < 0.02 + 0.25 * width**2


def strokes(count: int, positions: Tensor, generator: Generator, brush: float = 1.0) -> Tensor:
    """A round brush dragged along a random polyline."""
    corners = uniform(generator, count, STROKE_SEGMENTS + 1, positions.shape[1], 1)
    offset = positions.T.contiguous() - corners[:, :-1]
    direction = corners.diff(dim=1)
    along = direction.mT @ offset / direction.square().sum(2, keepdim=True)
    distance = offset.addcmul_(along.clamp_(0, 1), direction, value=-1).square_().sum(2)
    radius, length = uniform(generator, 2, count, 1, 1)
    drawn = torch.arange(STROKE_SEGMENTS, device=positions.device)[:, None] / STROKE_SEGMENTS
    return ((distance < (brush * (0.03 + 0.12 * radius)) ** 2) & (drawn <= length)).any(1)


def everything(count: int, positions: Tensor, generator: Generator) -> Tensor:
    return positions.new_ones((count, len(positions)), dtype=torch.bool)


def thin_strokes(count: int, positions: Tensor, generator: Generator) -> Tensor:
    return strokes(count, positions, generator, brush=0.6)


def scratches(count: int, positions: Tensor, generator: Generator) -> Tensor:
    return strokes(count, positions, generator, brush=0.25)


def specks(count: int, positions: Tensor, generator: Generator) -> Tensor:
    return uniform(generator, count, len(positions)) < 0.05 + 0.3 * uniform(generator, count, 1)


def gaps(count: int, positions: Tensor, generator: Generator, reach: float = 0.17) -> Tensor:
    """A few small boxes, of any proportions. On one axis they are gaps in a series."""
    axes = positions.shape[1]
    centre, size = uniform(generator, 2, count, 2 + 2 * axes, axes, 1)
    inside = (positions.T - centre).abs() < reach * (0.1 + size) * (0.4 + 0.6 * axes) / 1.6
    return inside.all(2).any(1)


def short_gaps(count: int, positions: Tensor, generator: Generator) -> Tensor:
    return gaps(count, positions, generator, reach=0.07)


def frames(count: int, positions: Tensor, generator: Generator) -> Tensor:
    """Whole slices across the first axis, alone or in short runs."""
    places, slices = positions[:, 0].unique(return_inverse=True)
    lost = specks(count, places[:, None], generator) | short_gaps(count, places[:, None], generator)
    return lost[:, slices]


def tubes(count: int, positions: Tensor, generator: Generator) -> Tensor:
    """The same boxes in every slice, as a blemish on a lens leaves."""
    return gaps(count, positions[:, 1:], generator)


WHOLE_IMAGES: Mixture = (
    (scattered, 0.14, 0.0),
    (boxes, 0.27, 0.25),
    (halves, 0.33, 0.5),
    (bands, 0.11, 0.6),
    (strokes, 0.12, 0.3),
    (everything, 0.03, 0.2),
)
# A window sees the edge of a large hole as a half.
_ANY_WINDOW: Mixture = ((scattered, 0.06, 0.0), (halves, 0.04, 0.5), (everything, 0.005, 0.0))
BY_AXES: dict[int, Mixture] = {
    1: (*_ANY_WINDOW, (gaps, 0.45, 0.0), (short_gaps, 0.3, 0.0), (bands, 0.1, 0.0)),
    2: (
        *_ANY_WINDOW,
        (gaps, 0.45, 0.0),
        (thin_strokes, 0.3, 0.0),
        (scratches, 0.12, 0.0),
        (bands, 0.03, 0.0),
    ),
    3: (*_ANY_WINDOW, (frames, 0.55, 0.0), (gaps, 0.2, 0.0), (tubes, 0.1, 0.0)),
}
TOKENS: Mixture = (*_ANY_WINDOW, (specks, 0.55, 0.0), (short_gaps, 0.3, 0.0))
LEFT_FOR_LATER: Mixture = ((halves, 0.3, 0.5), (everything, 0.7, 1.0))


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
