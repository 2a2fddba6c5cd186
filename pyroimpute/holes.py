"""The patterns of missing data that stage two trains on: for grids of any rank, and for rows.

A grid's pattern takes a count, the cells' positions (cells, axes) in the unit cube and a generator,
and returns (count, cells), True where a cell is missing.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Generator, Tensor

Pattern = Callable[[int, Tensor, Generator], Tensor]
STROKE_SEGMENTS = 6


def _uniform(generator: Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, device=generator.device)


def _along_one_axis(count: int, positions: Tensor, generator: Generator) -> Tensor:
    return positions.T[(_uniform(generator, count) * positions.shape[1]).long()]


def scattered(count: int, positions: Tensor, generator: Generator) -> Tensor:
    return _uniform(generator, count, len(positions)) < _uniform(generator, count, 1)


def boxes(count: int, positions: Tensor, generator: Generator) -> Tensor:
    centre, size = _uniform(generator, 2, count, 1, positions.shape[1])
    return ((positions - 0.15 - 0.7 * centre).abs() < 0.1 + 0.35 * size).all(-1)


def halves(count: int, positions: Tensor, generator: Generator) -> Tensor:
    """All on one side of a cut, which is likeliest near the middle."""
    cut = _uniform(generator, 2, count, 1).mean(0)
    return _along_one_axis(count, positions, generator) > cut


def bands(count: int, positions: Tensor, generator: Generator) -> Tensor:
    centre, width = _uniform(generator, 2, count, 1)
    return (_along_one_axis(count, positions, generator) - centre).abs() < 0.02 + 0.25 * width**2


def strokes(count: int, positions: Tensor, generator: Generator) -> Tensor:
    """A round brush dragged along a random polyline."""
    corners = _uniform(generator, count, STROKE_SEGMENTS + 1, 1, positions.shape[1])
    offset, direction = positions - corners[:, :-1], corners.diff(dim=1)
    along = (offset * direction).sum(-1, keepdim=True) / direction.square().sum(-1, keepdim=True)
    distance = (offset - along.clamp(0, 1) * direction).square().sum(-1)
    radius, length = _uniform(generator, 2, count, 1, 1)
    drawn = torch.arange(STROKE_SEGMENTS, device=positions.device)[:, None] / STROKE_SEGMENTS
    return ((distance < (0.03 + 0.12 * radius) ** 2) & (drawn <= length)).any(1)


def everything(count: int, positions: Tensor, generator: Generator) -> Tensor:
    return positions.new_ones((count, len(positions)), dtype=torch.bool)


# pattern, its share of the mixture, and how often its complement is taken instead
MIXTURE: tuple[tuple[Pattern, float, float], ...] = (
    (scattered, 0.14, 0.0),
    (boxes, 0.27, 0.25),
    (halves, 0.33, 0.5),
    (bands, 0.11, 0.6),
    (strokes, 0.12, 0.3),
    (everything, 0.03, 0.2),
)


def mixed_holes(count: int, grid: Sequence[int], generator: Generator) -> Tensor:
    """(count, 1, *grid), True where missing, from the whole mixture."""
    device = generator.device
    centres = [(torch.arange(side, device=device) + 0.5) / side for side in grid]
    positions = torch.stack(torch.meshgrid(*centres, indexing="ij"), -1).flatten(0, -2)
    shares = torch.tensor([share for _, share, _ in MIXTURE], device=device)
    choices = torch.multinomial(shares, count, replacement=True, generator=generator)
    holes = torch.empty((count, len(positions)), dtype=torch.bool, device=device)
    for index, (pattern, _, complement) in enumerate(MIXTURE):
        chosen = choices == index
        some = int(chosen.sum())
        flipped = _uniform(generator, some, 1) < complement
        holes[chosen] = pattern(some, positions, generator) ^ flipped
    return holes.view(count, 1, *grid)


def row_holes(missing_shares: Tensor, count: int, generator: Generator) -> Tensor:
    """(count, columns), True where missing. Columns with more real holes get more practice.

    Most rows lose a few cells. A few lose any share, so that the model can fill any row.
    """
    weights = missing_shares + missing_shares.mean() / 4 + 0.01
    rate, heavy = _uniform(generator, 2, count, 1)
    usual = ((0.03 + 0.4 * rate) * weights / weights.mean()).clamp(max=0.75)
    return _uniform(generator, count, len(weights)) < usual.where(heavy > 0.04, 1.2 * rate)
