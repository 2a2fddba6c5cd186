"""Shapes of holes, for grids with any number of axes.

A pattern takes a count, the cells' positions (cells, axes) in the unit cube and a generator,
and returns (count, cells), True where a cell is missing.
"""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

Pattern = Callable[[int, Tensor, Generator], Tensor]
STROKE_SEGMENTS = 6


def uniform(generator: Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, device=generator.device)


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
    corners = uniform(generator, count, STROKE_SEGMENTS + 1, 1, positions.shape[1])
    offset, direction = positions - corners[:, :-1], corners.diff(dim=1)
    along = (offset * direction).sum(-1, keepdim=True) / direction.square().sum(-1, keepdim=True)
    distance = (offset - along.clamp(0, 1) * direction).square().sum(-1)
    radius, length = uniform(generator, 2, count, 1, 1)
    drawn = torch.arange(STROKE_SEGMENTS, device=positions.device)[:, None] / STROKE_SEGMENTS
    return ((distance < (brush * (0.03 + 0.12 * radius)) ** 2) & (drawn <= length)).any(1)


def everything(count: int, positions: Tensor, generator: Generator) -> Tensor:
    return positions.new_ones((count, len(positions)), dtype=torch.bool)


def thin_strokes(count: int, positions: Tensor, generator: Generator) -> Tensor:
    return strokes(count, positions, generator, brush=0.6)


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
