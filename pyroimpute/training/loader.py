"""Where the loop's batches come from."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Protocol

import torch
from torch import Generator, Tensor

from pyroimpute.batch import Batch
from pyroimpute.randomness import CPU, private_generator
from pyroimpute.training.distributed import ALONE, World

MAX_HELD_OUT = 1000
MIN_VALIDATION_ITEMS = 256  # a smaller set is repeated, with other holes, to steady its score
ORDER, HOLES = range(2)  # independent streams of one seed


class Dataset(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, items: Tensor, /) -> Batch: ...

    def to(self, device: torch.device) -> "Dataset":
        """The same items, held on the device if they can be."""


def split_items(total: int) -> tuple[Tensor, Tensor]:
    """Indices to train on and to validate on. No seed moves them, so both stages agree."""
    shuffled = torch.randperm(total, generator=private_generator(0))
    held_out = min(max(1, total // 10), MAX_HELD_OUT)
    return shuffled[held_out:], shuffled[:held_out]


class Loader:
    """Items in a new order each epoch. `holes(count, generator)` says which cells to hide.

    `split` is the indices to train on and to validate on. For a stack of members each has a row
    of them, and a batch holds `batch_size` items for one member after another.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        seed: int,
        holes: Callable[[int, Generator], Tensor] | None = None,
        split: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        self.dataset = dataset
        self.seed = seed
        self.holes = holes
        self.training, self.held_out = map(torch.atleast_2d, split or split_items(len(dataset)))
        self.batch_size = min(batch_size, self.training.shape[1])

    def batches(
        self, start: int, device: torch.device = CPU, world: World = ALONE
    ) -> Iterator[Batch]:
        """This process's share of endless batches. A step's is the same whatever the `start`."""
        self.dataset = self.dataset.to(device)
        per_epoch = self.training.shape[1] // self.batch_size
        for epoch in count(start // per_epoch):
            shuffler = private_generator(self.seed, ORDER, epoch)
            order = self.training[:, torch.randperm(self.training.shape[1], generator=shuffler)]
            for index in range(max(0, start - epoch * per_epoch), per_epoch):
                chosen = order[:, index * self.batch_size : (index + 1) * self.batch_size]
                own = chosen[:, world.rank % self.batch_size :: world.size]
                yield self._batch(
                    own,
                    private_generator(self.seed, HOLES, epoch, index, world.rank, device=device),
                )

    def validation(self, device: torch.device = CPU) -> list[Batch]:
        """Items never trained on, the same at every call."""
        repeats = max(1, min(MIN_VALIDATION_ITEMS, 8 * self.batch_size) // self.held_out.shape[1])
        parts = self.held_out.repeat(1, repeats)
        generator = private_generator(0, device=device)
        return [self._batch(part, generator) for part in parts.split(self.batch_size, 1)]

    def revise(self, step: int, share_spent: float) -> None:
        """Called after each validation. A loader with a state to resume is an `nn.Module`."""

    def _batch(self, chosen: Tensor, generator: Generator) -> Batch:
        batch = self.dataset[chosen.flatten()].to(generator.device)
        return batch.hide(self.holes(len(batch), generator)) if self.holes else batch
