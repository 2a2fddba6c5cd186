"""Where the loop's batches come from."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Protocol

import torch
from torch import Generator, Tensor

from pyroimpute.batch import Batch
from pyroimpute.randomness import private_generator

MAX_HELD_OUT = 1000
MIN_VALIDATION_ITEMS = 256  # a smaller set is repeated, with other holes, to steady its score
ORDER, HOLES = 0, 1  # independent streams of one seed


class BatchSource(Protocol):
    """Batches that can be taken up again at any step."""

    def batches(self, start: int) -> Iterator[Batch]:
        """Endless training batches. The one for a step is the same whatever the `start`."""

    def validation(self) -> list[Batch]:
        """Items never trained on, the same at every call."""


class Items(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, items: Tensor, /) -> Batch: ...


def split_items(total: int) -> tuple[Tensor, Tensor]:
    """Indices to train on and to validate on. No seed moves them, so both stages agree."""
    shuffled = torch.randperm(total, generator=private_generator(0))
    held_out = min(max(1, total // 10), MAX_HELD_OUT)
    return shuffled[held_out:], shuffled[:held_out]


class ShuffledItems:
    """Items in a new order each epoch. `holes(count, generator)` says which cells to hide."""

    def __init__(
        self,
        items: Items,
        batch_size: int,
        seed: int,
        holes: Callable[[int, Generator], Tensor] | None = None,
    ) -> None:
        self.items, self.seed, self.holes = items, seed, holes
        self.training, self.held_out = split_items(len(items))
        self.batch_size = min(batch_size, len(self.training))

    def batches(self, start: int) -> Iterator[Batch]:
        per_epoch = len(self.training) // self.batch_size
        for epoch in count(start // per_epoch):
            shuffler = private_generator(self.seed, ORDER, epoch)
            order = self.training[torch.randperm(len(self.training), generator=shuffler)]
            for index in range(max(0, start - epoch * per_epoch), per_epoch):
                chosen = order[index * self.batch_size : (index + 1) * self.batch_size]
                yield self._batch(chosen, private_generator(self.seed, HOLES, epoch, index))

    def validation(self) -> list[Batch]:
        repeats = max(1, MIN_VALIDATION_ITEMS // len(self.held_out))
        return self._batch(self.held_out.repeat(repeats), private_generator(0)).split(128)

    def _batch(self, chosen: Tensor, generator: Generator) -> Batch:
        batch = self.items[chosen]
        return batch.hide(self.holes(len(batch), generator)) if self.holes else batch
