"""Filling items of any size with a model of one size, in overlapping windows round the holes.

Each window fills only its middle, and sees what earlier windows filled, so no seam shows. Windows
that do not overlap go through the networks together.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from pyroimpute.batch import Batch

CELLS_AT_ONCE = 1 << 21
NEIGHBOURHOOD = 5
ISOLATED_SHARE = 0.15
# From windows (values, seen, the cells to fill), their items, and whether those cells are isolated,
# to the windows' fills.
Fill = Callable[[Batch, Tensor, bool], Tensor]


def padded(cells: Tensor, grid: Sequence[int], value: float) -> Tensor:
    """At least that large along the last axes."""
    extra = [
        max(0, want - have) for want, have in zip(grid, cells.shape[-len(grid) :], strict=True)
    ]
    if not any(extra):
        return cells
    return F.pad(cells, [amount for after in reversed(extra) for amount in (0, after)], value=value)


def _blocks(cells: Tensor, size: Sequence[int], value: float) -> Tensor:
    """(..., *grid) as (..., count, size, count, size, ...), padded to fit."""
    counts = [-(-side // own) for side, own in zip(cells.shape[-len(size) :], size, strict=True)]
    cells = padded(cells, [count * own for count, own in zip(counts, size, strict=True)], value)
    pairs = [length for pair in zip(counts, size, strict=True) for length in pair]
    return cells.reshape(*cells.shape[: -len(size)], *pairs)


def tiles(items: Tensor, window: Sequence[int]) -> Tensor:
    """Floats (n, channels, *grid) cut into (n * tiles, channels, *window), NaN past the edges."""
    blocks = _blocks(items, window, torch.nan)
    order = [0, *range(2, blocks.dim(), 2), *range(1, blocks.dim(), 2)]
    return blocks.permute(order).flatten(0, len(window))


def _any_in_cores(marks: Tensor, core: Sequence[int]) -> Tensor:
    blocks = _blocks(marks, core, False)
    for axis in range(blocks.dim() - 1, 1, -2):
        blocks = blocks.any(axis)
    return blocks


def _near(marks: Tensor, reach: int) -> Tensor:
    """(n, *grid): how many cells are marked within `reach` of each, along every axis."""
    counts = marks.to(torch.uint8)
    for axis in range(1, marks.dim()):
        own = counts
        counts = counts.clone()
        for shift in range(1, min(reach + 1, side := marks.shape[axis])):
            counts.narrow(axis, shift, side - shift).add_(own.narrow(axis, 0, side - shift))
            counts.narrow(axis, 0, side - shift).add_(own.narrow(axis, shift, side - shift))
    return counts


def fill_in_windows(
    values: Tensor, unseen: Tensor, hidden: Tensor, window: Sequence[int], fill: Fill
) -> None:
    """Fills the `hidden` ones among the `unseen` cells of `values`, (n, channels, *grid)."""
    holes = unseen.clone()
    anywhere = hidden.any(1)
    # Specks need little context, so their windows barely overlap and far fewer are needed.
    few = ISOLATED_SHARE * NEIGHBOURHOOD ** len(window)
    specks = anywhere & (_near(anywhere, NEIGHBOURHOOD // 2) <= int(few))
    _sweep(
        values, holes, hidden & specks[:, None], window, [side // 16 for side in window], fill, True
    )
    _sweep(
        values,
        holes,
        hidden & ~specks[:, None],
        window,
        [side // 4 for side in window],
        fill,
        False,
    )


def _sweep(
    values: Tensor,
    holes: Tensor,
    wanted: Tensor,
    window: Sequence[int],
    margins: Sequence[int],
    fill: Fill,
    isolated: bool,
) -> None:
    grid = values.shape[2:]
    axes = [
        (side, own, own if side <= own else own - 2 * margin)
        for side, own, margin in zip(grid, window, margins, strict=True)
    ]
    core = [size for *_, size in axes]
    at_once = max(1, CELLS_AT_ONCE // (values.shape[1] * math.prod(window)))
    for wave in _waves(_any_in_cores(wanted.any(1), core), _any_in_cores(~holes.all(1), core)):
        for some in wave.split(at_once):
            places = [_place(axes, *each) for each in some.tolist()]
            given = torch.stack([padded(values[outer], window, 0) for outer, *_ in places])
            unseen = torch.stack([padded(holes[outer], window, True) for outer, *_ in places])
            taken = torch.zeros_like(unseen)
            for own, (_, middle, inner) in zip(taken, places, strict=True):
                own[inner] = wanted[middle]
            fills = fill(Batch(given, ~unseen, taken), some[:, 0], isolated)
            for own, (_, middle, inner) in zip(fills, places, strict=True):
                values[middle] = own[inner].where(wanted[middle], values[middle].clone())
                holes[middle] &= ~wanted[middle]


def _place(axes: Sequence[tuple[int, int, int]], item: int, *core: int) -> tuple[Any, Any, Any]:
    """A core's window in the items, the core in the items, and the core in its window."""
    slices = []
    for (side, window, size), index in zip(axes, core, strict=True):
        first = index * size
        last = min(side, (index + 1) * size)
        start = max(0, min(first - (window - size) // 2, side - window))
        slices.append(
            (slice(start, start + window), slice(first, last), slice(first - start, last - start))
        )
    outer, middle, inner = zip(*slices, strict=True)
    return (item, slice(None), *outer), (item, slice(None), *middle), (slice(None), *inner)


def _waves(pending: Tensor, known: Tensor) -> Iterator[Tensor]:
    """Lists of cores that are not neighbours. A large hole is filled from its edge inwards."""
    firsts: Any = (slice(None), *[0] * (pending.dim() - 1))
    known[firsts] |= ~known.flatten(1).any(1)  # an item with nothing seen starts in a corner
    while pending.any():
        for parity in product((0, 1), repeat=pending.dim() - 1):
            alike = (slice(None), *(slice(first, None, 2) for first in parity))
            ready = torch.zeros_like(pending)
            ready[alike] = (pending & (known | (_near(~pending, 1) > 0)))[alike]
            if ready.any():
                yield ready.nonzero()
                pending = pending & ~ready
