"""Piecewise linear maps for many columns at once, with gradients."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

Columns = Tensor | slice  # some of a module's columns
ALL = slice(None)
Points = tuple[np.ndarray, np.ndarray]


def keep(module: nn.Module, **arrays: np.ndarray) -> None:
    """Tables that follow from the schema, and so move with a model but are not saved."""
    for name, array in arrays.items():
        module.register_buffer(name, torch.from_numpy(np.array(array)), persistent=False)


class BrokenLines(nn.Module):
    """For each column, a line through points that never fall. It goes on straight past its ends.

    Inputs are (columns, k) in double precision. Two points with one x make a jump.
    """

    breaks: Tensor
    segments: Tensor

    def __init__(self, lines: Sequence[Points]) -> None:
        super().__init__()
        most = max((len(x) for x, _ in lines), default=2) - 1
        breaks = np.full((len(lines), most - 1), np.inf)
        segments = np.zeros((3, len(lines), most))
        for column, (x, y) in enumerate(lines):
            run = np.diff(x)
            slope = np.divide(np.diff(y), run, out=np.zeros(len(run)), where=run > 0)
            breaks[column, : len(x) - 2] = x[1:-1]
            # Each segment is measured from an inner point, where no digits are lost.
            anchor = np.maximum(np.arange(len(run)), 1)
            segments[:, column, : len(run)] = x[anchor], y[anchor], slope
        keep(self, breaks=breaks, segments=segments)

    def forward(self, x: Tensor, columns: Columns = ALL, right: bool = False) -> Tensor:
        return self.with_slope(x, columns, right)[0]

    def with_slope(
        self, x: Tensor, columns: Columns = ALL, right: bool = False
    ) -> tuple[Tensor, Tensor]:
        """At a jump it is the lower value, or with `right` the upper."""
        segment = torch.searchsorted(self.breaks[columns], x.detach().contiguous(), right=right)
        start, height, slope = (each.gather(1, segment) for each in self.segments[:, columns])
        return torch.addcmul(height, slope, x - start), slope
