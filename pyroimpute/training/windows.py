"""Windows cut at random from larger items, as the items of a training set."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyroimpute.batch import Batch
from pyroimpute.schema.codings import Coding
from pyroimpute.schema.grids import Grids
from pyroimpute.windows import padded

TRAINING_WINDOWS, VALIDATION_WINDOWS = 1 << 18, 128
HELD_OUT_SHARE, ITEMS_TO_SPARE = 0.1, 30


class Windows:
    """Validation windows share no cell with the rest, unless the items are too small for that.

    With `turned`, windows are also mirrored and transposed, as suits most pictures.
    """

    def __init__(
        self,
        parts: Sequence[Grids],
        shape: Sequence[int],
        coding: Callable[[torch.dtype], Coding],
        turned: bool,
    ) -> None:
        self.parts, self.shape, self.coding = parts, tuple(shape), coding
        random, window = np.random.default_rng(0), np.array(shape[1:])
        owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        items = np.column_stack([owners, np.concatenate([np.arange(len(part)) for part in parts])])
        sizes = np.array([part.values.shape[2:] for part in parts])[owners]
        # Training and validation each get a range of corners, and a weight, in every item.
        low, high = np.zeros((2, *sizes.shape), int), np.stack([np.maximum(sizes - window, 0)] * 2)
        weights = np.stack([sizes.prod(1) ** 0.5] * 2)  # large items count for more, within reason
        if len(items) >= ITEMS_TO_SPARE:
            spared = random.permutation(len(items)) < HELD_OUT_SHARE * len(items)
            weights *= [~spared, spared]
        else:
            for item, axis in enumerate((sizes / window).argmax(1)):
                side, own = sizes[item, axis], window[axis]
                if side >= 3 * own:
                    cut = side - max(own, int(HELD_OUT_SHARE * side))
                    high[0, item, axis], low[1, item, axis] = cut - own, cut
        places = []
        for use, count in enumerate((TRAINING_WINDOWS, VALIDATION_WINDOWS)):
            chosen = random.choice(len(items), count, p=weights[use] / weights[use].sum())
            corners = random.integers(low[use, chosen], high[use, chosen] + 1)
            turns = random.integers(8 if turned else 1, size=count)
            places.append(np.column_stack([items[chosen], turns, corners]))
        self.places = np.concatenate(places)
        self.split = torch.arange(TRAINING_WINDOWS), torch.arange(TRAINING_WINDOWS, len(self))

    def __len__(self) -> int:
        return len(self.places)

    def to(self, device: torch.device) -> "Windows":
        return self  # cutting on a GPU would take a kernel for each window

    def __getitem__(self, chosen: Tensor) -> Batch:
        windows = [self._window(*place) for place in self.places[chosen.numpy()].tolist()]
        values, missing = (torch.stack(each) for each in zip(*windows, strict=True))
        return Batch.with_unknown(values, missing)

    def _window(self, part: int, item: int, turn: int, *corner: int) -> tuple[Tensor, Tensor]:
        own, grid = self.parts[part], self.shape[1:]
        at: Any = (
            item,
            slice(None),
            *(slice(start, start + side) for start, side in zip(corner, grid, strict=True)),
        )
        values = self.coding(own.values.dtype).encode(own.values[at][None])[0]
        both = padded(values, grid, 0), padded(own.missing[at], grid, True)
        flipped = [axis for axis in (1, 2) if turn & axis]
        values, missing = (
            (each.mT if turn & 4 and grid[0] == grid[1] else each).flip(flipped).expand(self.shape)
            for each in both
        )
        return values, missing
