"""The distribution of `inference`, in the units that the user's data has."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from pyroimpute.batch import Batch
from pyroimpute.randomness import private_generator
from pyroimpute.sampling import inference
from pyroimpute.sampling.inference import Member

VALUES_AT_ONCE = 1 << 23


class Domain(NamedTuple):
    """The values that each cell may take. All broadcast to an item."""

    low: Tensor
    high: Tensor
    step: Tensor  # legal values are `origin` plus a multiple of this, unless it is 0
    origin: Tensor


class Cells(NamedTuple):
    """Items as the networks see them, and the way back."""

    batch: Batch
    decode: Callable[[Tensor], Tensor]  # (count, `needed` items, *item) to (count, n, *event)
    needed: Tensor | slice = slice(None)  # the items that the networks must fill, in order

    def draw(
        self,
        members: Sequence[Member],
        count: int,
        generator: Generator | None,
        latents: Tensor | None = None,
    ) -> Tensor:
        fixed = None if latents is None else latents[self.needed]
        return self.decode(
            inference.draw(members, self.batch[self.needed], count, generator, fixed)
        )

    def mean(self, members: Sequence[Member], latents: Tensor | None = None) -> Tensor:
        fixed = None if latents is None else latents[self.needed]
        return self.decode(inference.mean(members, self.batch[self.needed], fixed)[None])[0]


@dataclass(frozen=True)
class Sampler:
    """Works on `values`, (n, *event), and on `holes` of that shape. `latents` holds z fixed.

    As it stands, it serves real numbers that the networks take as they are.
    """

    members: Sequence[Member]

    @cached_property
    def device(self) -> torch.device:
        return next(self.members[0].stage.parameters()).device

    @property
    def items_together(self) -> int:
        """Items inform each other in stretches of this many, which a chunk must not cut."""
        return 1

    def check_size(self, values: Tensor, one_latent: bool = False) -> None:
        """Raises `InputError` for items that can be filled, but have no density at their size."""

    def encode(self, values: Tensor, holes: Tensor) -> Cells:
        batch = Batch.to_fill(values.float().masked_fill(holes, torch.nan)).to(self.device)
        return Cells(batch, lambda fills: fills.to(values).where(holes, values))

    def draw(
        self,
        values: Tensor,
        holes: Tensor,
        count: int,
        generator: Generator | None,
        latents: Tensor | None = None,
    ) -> Tensor:
        """(count, n, *event) completions."""
        return self.encode(values, holes).draw(self.members, count, generator, latents)

    def seeded_draws(
        self, values: Tensor, holes: Tensor, count: int, seed: int | None
    ) -> Iterable[Tensor]:
        """The same, for `impute`. They may come one at a time, to save memory."""
        generator = None if seed is None else private_generator(seed, device=self.device)
        return self.draw(values, holes, count, generator)

    def mean(self, values: Tensor, holes: Tensor, latents: Tensor | None = None) -> Tensor:
        """The values, with the best guess in the holes."""
        return self.encode(values, holes).mean(self.members, latents)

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
        batch = Batch.with_unknown(values.float(), values.isnan()).hide(holes).to(self.device)
        return inference.log_likelihood(self.members, batch, particles, generator, latents, shared)

    def domain(self, values: Tensor, holes: Tensor) -> Domain:
        """For gradient-based inference. Raises `InputError` if a hole takes only a few values."""
        return Domain(*values.new_tensor([-torch.inf, torch.inf, 0, 0]))

    def spreads(self, values: Tensor) -> Tensor:
        """The unit in which to measure each cell's error, or 0 where the cell is a label."""
        spreads = (values - values.nanmean(0)).square().nanmean(0).sqrt().nan_to_num()
        return spreads.where(spreads > 0, 1)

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
            at_once = max(1, VALUES_AT_ONCE // values[some].numel())
            fixed = None if latents is None else latents[some]
            batches = (
                self.draw(values[some], holes[some], min(at_once, count - done), generator, fixed)
                for done in range(0, count, at_once)
            )
            yield some, torch.cat([each.double()[:, holes[some]] for each in batches])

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
        for some, drawn in self.hole_draws(values, holes, count, generator):
            counts = (~drawn.isnan()).sum(0).clamp(min=1)  # a cell that does not apply has none
            places = (drawn.new_tensor(levels)[:, None] * (counts + 1)).round().long().clamp(min=1)
            result[:, some][:, holes[some]] = drawn.sort(0).values.gather(
                0, places.minimum(counts) - 1
            )
        if (labels := holes & (self.spreads(values) == 0)).any():
            result = result.where(~labels, self.mean(values, holes).double())
        return result


def member_of_draw(members: Sequence[Member], seed: int, draw: int) -> Member:
    """The members alternate from draw to draw, whichever part of the data is being filled."""
    return members[(seed + draw) % len(members)]
