"""Where the loop's batches come from."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Protocol

import torch
from torch import Generator, Tensor

from pyroimpute.batch import Batch
from pyroimpute.randomness import CPU, private_generator
from pyroimpute.training.team import ALONE, Team

MAX_HELD_OUT = 1000
MIN_VALIDATION_ITEMS = 256  # a smaller set is repeated, with other holes, to steady its score
BALANCED_MEMBERS = 4  # fewer would be left too little room to differ
ORDER, HOLES = 0, 1  # independent streams of one seed


class BatchSource(Protocol):
    """Batches that can be taken up again at any step."""

    def batches(self, start: int, device: torch.device, team: Team) -> Iterator[Batch]:
        """This process's share of endless batches. A step's is the same whatever the `start`."""

    def validation(self, device: torch.device) -> list[Batch]:
        """Items never trained on, the same at every call."""

    def revise(self, step: int, share_spent: float) -> None:
        """Called after each validation. A source with a state to resume is an `nn.Module`."""


class Items(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, items: Tensor, /) -> Batch: ...

    def to(self, device: torch.device) -> "Items":
        """The same items, held on the device if they can be."""


def split_items(total: int) -> tuple[Tensor, Tensor]:
    """Indices to train on and to validate on. No seed moves them, so both stages agree."""
    shuffled = torch.randperm(total, generator=private_generator(0))
    held_out = min(max(1, total // 10), MAX_HELD_OUT)
    return shuffled[held_out:], shuffled[:held_out]


def resampled(total: int, members: int, at_least: int, seed: int) -> tuple[Tensor, Tensor]:
    """For each member, a Bayesian bootstrap of the items, and a fold of its own to validate on.

    A sample lists each item about in proportion to its random weight, in random order. The
    bootstrap is balanced: every item has the same weight over all the members, so their mixture
    has none of the bootstrap's noise.
    """
    generator, fold = private_generator(seed), min(max(1, total // 10), MAX_HELD_OUT)
    order = torch.randperm(total, generator=generator)
    held_out = order[torch.arange(members * fold).view(members, fold) % total]
    weights = torch.empty(members, total, dtype=torch.float64).exponential_(generator=generator)
    weights.scatter_(1, held_out, 0)
    if members >= BALANCED_MEMBERS:
        weights /= weights.sum(0)
    rising = weights.cumsum(1)
    count = max(total, at_least, min(4 * total, 10_000))
    places = (torch.randperm(count, generator=generator) + 0.5).double() / count
    return torch.searchsorted(rising, places * rising[:, -1:]), held_out


class ShuffledItems:
    """Items in a new order each epoch. `holes(count, generator)` says which cells to hide.

    `split` is the indices to train on and to validate on. For a stack of members each has a row
    of them, and a batch holds `batch_size` items for one member after another.
    """

    def __init__(
        self,
        items: Items,
        batch_size: int,
        seed: int,
        holes: Callable[[int, Generator], Tensor] | None = None,
        split: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        self.items, self.seed, self.holes = items, seed, holes
        self.training, self.held_out = map(torch.atleast_2d, split or split_items(len(items)))
        self.batch_size = min(batch_size, self.training.shape[1])

    def batches(
        self, start: int, device: torch.device = CPU, team: Team = ALONE
    ) -> Iterator[Batch]:
        self.items = self.items.to(device)
        per_epoch = self.training.shape[1] // self.batch_size
        for epoch in count(start // per_epoch):
            shuffler = private_generator(self.seed, ORDER, epoch)
            order = self.training[:, torch.randperm(self.training.shape[1], generator=shuffler)]
            for index in range(max(0, start - epoch * per_epoch), per_epoch):
                chosen = order[:, index * self.batch_size : (index + 1) * self.batch_size]
                own = chosen[:, team.rank % self.batch_size :: team.size]
                yield self._batch(
                    own, private_generator(self.seed, HOLES, epoch, index, team.rank, device=device)
                )

    def validation(self, device: torch.device = CPU) -> list[Batch]:
        repeats = max(1, min(MIN_VALIDATION_ITEMS, 8 * self.batch_size) // self.held_out.shape[1])
        parts, generator = self.held_out.repeat(1, repeats), private_generator(0, device=device)
        return [self._batch(part, generator) for part in parts.split(self.batch_size, 1)]

    def revise(self, step: int, share_spent: float) -> None:
        """The items stay as they are."""

    def _batch(self, chosen: Tensor, generator: Generator) -> Batch:
        batch = self.items[chosen.flatten()].to(generator.device)
        return batch.hide(self.holes(len(batch), generator)) if self.holes else batch
