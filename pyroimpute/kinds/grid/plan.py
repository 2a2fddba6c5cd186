"""Training on a grid: its items or windows, its holes, and its length."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Generator, Tensor

from pyroimpute.batch import Batch
from pyroimpute.config import DataOptions
from pyroimpute.kinds.base import Setup, TrainingPlan
from pyroimpute.kinds.data import ArrayData
from pyroimpute.kinds.grid.encoding import coded
from pyroimpute.kinds.grid.holes import LEFT_FOR_LATER, mixed_holes
from pyroimpute.kinds.grid.loading import Collection, load_items
from pyroimpute.kinds.grid.windows import padded
from pyroimpute.kinds.model import Model
from pyroimpute.randomness import uniform
from pyroimpute.training.loader import Dataset

if TYPE_CHECKING:
    from pyroimpute.kinds.grid.schema import GridSchema

# Without a budget, a small data set is not passed over more often than this, within reason.
MAX_EPOCHS = 60
MAX_WINDOW_EPOCHS = 600
MIN_STEPS = 300
MID_DRAW_SHARES = {1: 0.5, 2: 0.25, 3: 0.25}  # by axes: a series needs its later rounds most
TRAINING_WINDOWS = 1 << 18
VALIDATION_WINDOWS = 128
HELD_OUT_SHARE = 0.1
ITEMS_TO_SPARE = 30


@dataclass(kw_only=True)
class GridPlan(TrainingPlan):
    schema: "GridSchema"
    parts: Sequence[ArrayData]

    @classmethod
    def of(cls, collection: Collection, options: DataOptions, known: "GridSchema | None") -> Self:
        schema, parts, note = load_items(collection, options, known)
        size = options.size or "small"
        dataset: Dataset = _WholeItems(parts[0].values, parts[0].missing, schema)
        split = None
        passes = MAX_EPOCHS * len(dataset)
        if schema.windowed:
            dataset = windows = Windows(parts, schema)
            split = windows.split
            cells = sum(part.missing[:, 0].numel() for part in parts)
            passes = MAX_WINDOW_EPOCHS * cells // math.prod(schema.shape[1:])
        usual = schema.hyperparameters(size, parts)
        schedules = {
            name: replace(
                each, steps=min(each.steps or 0, max(MIN_STEPS, passes // each.batch_size))
            )
            for name, each in usual.schedules.items()
        }
        return cls(
            schema=schema,
            dataset=dataset,
            hyperparameters=replace(usual, schedules=schedules),
            size=size,
            notes=[note],
            split=split,
            parts=parts,
        )

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def contents(self) -> Iterable[Tensor]:
        return (each for part in self.parts for each in (part.values, part.missing))

    def holes(self, model: Model, count: int, generator: Generator) -> Tensor:
        """Where cells are drawn in rounds, some holes are as they are in mid-draw."""
        holes = self.schema.holes(count, generator)
        rounds = self.hyperparameters.partial.rounds
        if rounds == 1:
            return holes
        done = (
            uniform(generator, count) / MID_DRAW_SHARES[self.schema.axes] * (rounds - 1)
        ).long() + 1
        done = done.where(done < rounds, 0).view(-1, *[1] * len(self.schema.shape))
        drawn = model.likelihood.round_of(holes, rounds) < done
        if self.schema.windowed:  # a window draws only its middle, and leaves the rest for later
            drawn = drawn & ~mixed_holes(count, self.schema.shape[1:], generator, LEFT_FOR_LATER)
        return holes & ~drawn

    @contextmanager
    def open(self, model: Model, name: str, member: int, seed: int) -> Iterator[Setup]:
        with super().open(model, name, member, seed) as (stage, loader):
            if name == "partial":
                self.schema.initialise(model.members(candidates=1)[member], loader, self.parts)
            yield stage, loader
        if name == "partial":
            stage.eval()
            self.schema.calibrate(model.members(candidates=1)[member], loader)


@dataclass(frozen=True)
class _WholeItems:
    values: Tensor
    missing: Tensor
    schema: "GridSchema"

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, items: Tensor) -> Batch:
        coding = self.schema.coding(self.values.dtype)
        return self.schema.with_stand_ins(coded(coding, self.values[items], self.missing[items]))

    def to(self, device: torch.device) -> "_WholeItems":
        if self.values.dtype in (torch.uint16, torch.uint32, torch.uint64):
            return self  # torch does little with these but on a CPU
        return _WholeItems(self.values.to(device), self.missing.to(device), self.schema)


class Windows:
    """Cut at random from larger items. Those of pictures are also mirrored and transposed.

    Validation windows share no cell with the rest, unless the items are too small for that.
    """

    def __init__(self, parts: Sequence[ArrayData], schema: "GridSchema") -> None:
        self.parts = parts
        self.schema = schema
        random = np.random.default_rng(0)
        window = np.array(schema.shape[1:])
        owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        items = np.column_stack([owners, np.concatenate([np.arange(len(part)) for part in parts])])
        sizes = np.array([part.values.shape[2:] for part in parts])[owners]
        # Training and validation each get a range of corners, and a weight, in every item.
        low = np.zeros((2, *sizes.shape), int)
        high = np.stack([np.maximum(sizes - window, 0)] * 2)
        weights = np.stack([sizes.prod(1) ** 0.5] * 2)  # large items count for more, within reason
        if len(items) >= ITEMS_TO_SPARE:
            spared = random.permutation(len(items)) < HELD_OUT_SHARE * len(items)
            weights *= [~spared, spared]
        else:
            for item, axis in enumerate((sizes / window).argmax(1)):
                side = sizes[item, axis]
                own = window[axis]
                if side >= 3 * own:
                    cut = side - max(own, int(HELD_OUT_SHARE * side))
                    high[0, item, axis] = cut - own
                    low[1, item, axis] = cut
        places = []
        for use, count in enumerate((TRAINING_WINDOWS, VALIDATION_WINDOWS)):
            chosen = random.choice(len(items), count, p=weights[use] / weights[use].sum())
            corners = random.integers(low[use, chosen], high[use, chosen] + 1)
            symmetries = random.integers(8 if schema.is_picture else 1, size=count)
            places.append(np.column_stack([items[chosen], symmetries, corners]))
        self.places = np.concatenate(places)
        self.split = torch.arange(TRAINING_WINDOWS), torch.arange(TRAINING_WINDOWS, len(self))

    def __len__(self) -> int:
        return len(self.places)

    def to(self, device: torch.device) -> "Windows":
        return self  # cutting on a GPU would take a kernel for each window

    def __getitem__(self, chosen: Tensor) -> Batch:
        windows = [self._window(*place) for place in self.places[chosen.numpy()].tolist()]
        values, missing = (torch.stack(each) for each in zip(*windows, strict=True))
        return self.schema.with_stand_ins(Batch.with_unknown(values, missing))

    def _window(self, part: int, item: int, symmetry: int, *corner: int) -> tuple[Tensor, Tensor]:
        own = self.parts[part]
        grid = self.schema.shape[1:]
        at: Any = (
            item,
            slice(None),
            *(slice(start, start + side) for start, side in zip(corner, grid, strict=True)),
        )
        values = self.schema.coding(own.values.dtype).encode(own.values[at][None])[0]
        both = padded(values, grid, 0), padded(own.missing[at], grid, True)
        flipped = [axis for axis in (1, 2) if symmetry & axis]
        values, missing = (
            (each.mT if symmetry & 4 and grid[0] == grid[1] else each)
            .flip(flipped)
            .expand(self.schema.shape)
            for each in both
        )
        return values, missing
