"""Training on images, signals, volumes or tokens: each stage of each member in turn."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import torch
from torch import Tensor

from pyroimpute.batch import Batch
from pyroimpute.blueprints import GridBlueprint, GridSchema
from pyroimpute.courses.base import Lesson, Setting
from pyroimpute.courses.gathering import Gathered
from pyroimpute.kinds.grid.calibration import calibration
from pyroimpute.member import Member
from pyroimpute.model import Model
from pyroimpute.networks.interpolation import interpolated
from pyroimpute.networks.values import RealDecoder
from pyroimpute.recipe import RECIPES, Recipe, grid_recipe
from pyroimpute.schema.grids import coded
from pyroimpute.schema.images import ImageSchema
from pyroimpute.training.source import Items, ShuffledItems
from pyroimpute.training.windows import Windows

# Without a budget, a small data set is not passed over more often than this, within reason.
MAX_EPOCHS, MAX_WINDOW_EPOCHS, MIN_STEPS = 60, 600, 300


@dataclass(frozen=True)
class _Whole:
    values: Tensor
    missing: Tensor
    schema: GridSchema

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, items: Tensor) -> Batch:
        return coded(self.schema.coding(self.values.dtype), self.values[items], self.missing[items])

    def to(self, device: torch.device) -> "_Whole":
        if self.values.dtype in (torch.uint16, torch.uint32, torch.uint64):
            return self  # torch does little with these but on a CPU
        return _Whole(self.values.to(device), self.missing.to(device), self.schema)


@dataclass(frozen=True)
class _WithStandIns:
    """Stage one encodes whole items, so their own holes are interpolated. No loss scores those."""

    items: Items

    def __len__(self) -> int:
        return len(self.items)

    def to(self, device: torch.device) -> "_WithStandIns":
        return _WithStandIns(self.items.to(device))

    def __getitem__(self, items: Tensor) -> Batch:
        batch = self.items[items]
        if batch.seen.all():
            return batch
        return replace(batch, values=interpolated(batch.values, batch.seen, batch.values.mean()))


def _recipe(schema: GridSchema, size: str) -> Recipe:
    if not isinstance(schema, ImageSchema) or schema.continuous:
        return grid_recipe(size, schema.shape, bool(getattr(schema, "tokens", ())))
    recipe = RECIPES[size]
    # A true likelihood needs no reweighting.
    return replace(recipe, full=replace(recipe.full, kl_weight=1.0)) if schema.binary else recipe


class GridCourse:
    def __init__(self, gathered: Gathered, size: str | None) -> None:
        self.schema, self.parts, self.notes = gathered.schema, gathered.parts, [gathered.note]
        self.size = size or "small"
        schema, recipe = self.schema, _recipe(self.schema, self.size)
        self.items: Items = _Whole(self.parts[0].values, self.parts[0].missing, schema)
        self.split, passes = None, MAX_EPOCHS * len(self)
        if schema.windowed:
            windows = Windows(
                self.parts, schema.shape, schema.coding, turned=schema.kind == "image"
            )
            cells = sum(part.missing[:, 0].numel() for part in self.parts)
            self.items, self.split = windows, windows.split
            passes = MAX_WINDOW_EPOCHS * cells // math.prod(schema.shape[1:])
        if not getattr(schema, "tokens", ()):
            self.items = _WithStandIns(self.items)
        paces = {
            name: replace(pace, steps=min(pace.steps, max(MIN_STEPS, passes // pace.batch_size)))
            for name, pace in recipe.paces.items()
        }
        self.recipe = replace(recipe, paces=paces)

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def contents(self) -> Iterable[Tensor]:
        return (each for part in self.parts for each in (part.values, part.missing))

    def lessons(self, model: Model) -> list[Lesson]:
        return [
            Lesson(name, member, partial(self._open, model, name, member))
            for name in ("full", "partial", "critic")
            for member in range(len(getattr(model, name)))
        ]

    @contextmanager
    def _open(self, model: Model, name: str, member: int, seed: int) -> Iterator[Setting]:
        holes = partial(
            cast(GridBlueprint, model.blueprint).holes, rounds=self.recipe.partial.rounds
        )
        batch_size = self.recipe.paces[name].batch_size
        source = ShuffledItems(
            self.items, batch_size, seed, None if name == "full" else holes, self.split
        )
        stage = getattr(model, name)[member]
        yield stage, source
        if name == "partial" and isinstance(stage.decoder, RealDecoder):
            sampler = Member(stage.eval(), rounds=self.recipe.partial.rounds)
            batches = source.validation(stage.decoder.correlation.device)
            stage.decoder.factors, stage.decoder.correlation = calibration(sampler, batches)
