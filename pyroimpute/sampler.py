"""The distribution of `inference`, in the units that the user's data has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from pyroimpute.member import Member

VALUES_AT_ONCE = 1 << 23


class Domain(NamedTuple):
    """The values that each cell may take. All broadcast to an item."""

    low: Tensor
    high: Tensor
    step: Tensor  # legal values are `origin` plus a multiple of this, unless it is 0
    origin: Tensor


@dataclass(frozen=True)
class Sampler(ABC):
    """Works on `values`, (n, *event), and on `holes` of that shape. `latents` holds z fixed."""

    members: Sequence[Member]

    @property
    def items_together(self) -> int:
        """Items inform each other in stretches of this many, which a lot must not cut."""
        return 1

    @abstractmethod
    def draw(
        self,
        values: Tensor,
        holes: Tensor,
        count: int,
        generator: Generator | None,
        latents: Tensor | None = None,
    ) -> Tensor:
        """(count, n, *event) completions."""

    @abstractmethod
    def mean(self, values: Tensor, holes: Tensor, latents: Tensor | None = None) -> Tensor:
        """The values, with the best guess in the holes."""

    @abstractmethod
    def log_prob(
        self,
        values: Tensor,
        holes: Tensor,
        particles: int,
        generator: Generator | None,
        latents: Tensor | None = None,
        shared: bool = False,
    ) -> Tensor:
        """(n,): of the values in the holes, given the rest. A NaN is neither seen nor scored."""

    @abstractmethod
    def domain(self, values: Tensor, holes: Tensor) -> Domain:
        """For gradient-based inference. Raises `InputError` if a hole takes only a few values."""

    @abstractmethod
    def spreads(self, values: Tensor) -> Tensor:
        """The unit in which to measure each cell's error, or 0 where the cell is a label."""

    @abstractmethod
    def usual_holes(self, values: Tensor, generator: Generator) -> Tensor:
        """Holes like those of training."""

    def hole_draws(
        self,
        values: Tensor,
        holes: Tensor,
        count: int,
        generator: Generator | None,
        latents: Tensor | None = None,
    ) -> Iterator[tuple[slice, Tensor]]:
        """Some items at a time, and `count` draws of their holes alone, (count, holes)."""
        cells = max(1, values.shape[1:].numel())
        items = (
            max(1, VALUES_AT_ONCE // (cells * count * self.items_together)) * self.items_together
        )
        for start in range(0, len(values), items):
            some = slice(start, start + items)
            lot = max(1, VALUES_AT_ONCE // values[some].numel())
            fixed = None if latents is None else latents[some]
            lots = (
                self.draw(values[some], holes[some], min(lot, count - done), generator, fixed)
                for done in range(0, count, lot)
            )
            yield some, torch.cat([each.double()[:, holes[some]] for each in lots])

    def quantiles(
        self,
        values: Tensor,
        holes: Tensor,
        levels: Sequence[float],
        count: int,
        generator: Generator | None,
    ) -> Tensor:
        """(levels, n, *event), in double precision. A label gets its best guess at every level."""
        result = values.double().repeat(len(levels), *[1] * values.dim())
        # The k-th of m draws is, on average, at the level k / (m + 1).
        places = (torch.tensor(levels) * (count + 1)).round().long().clamp(1, count) - 1
        for some, drawn in self.hole_draws(values, holes, count, generator):
            result[:, some][:, holes[some]] = drawn.sort(0).values[places]
        if (labels := holes & (self.spreads(values) == 0)).any():
            result = result.where(~labels, self.mean(values, holes).double())
        return result
