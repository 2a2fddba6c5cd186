"""Training on images: each stage of each member in turn."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from torch import Generator, Tensor

from pyroimpute.courses.base import Lesson, Setting
from pyroimpute.errors import InputError
from pyroimpute.holes import mixed_holes
from pyroimpute.model import Model
from pyroimpute.recipe import RECIPES
from pyroimpute.schema.images import ImageSchema
from pyroimpute.schema.pixels import Pixels
from pyroimpute.training.source import ShuffledItems

# Without a budget, a small data set is not passed over more often than this, within reason.
MAX_EPOCHS, MIN_STEPS = 60, 300


class GridCourse:
    def __init__(self, pixels: Pixels, size: str | None, schema: ImageSchema | None) -> None:
        if schema and pixels.values.shape[1:] != schema.shape:
            raise InputError(
                f"Stage one was trained on {schema}, but this data has items of shape "
                f"{tuple(pixels.values.shape[1:])}."
            )
        self.pixels, self.size = pixels, size or "small"
        self.schema = schema or ImageSchema.describing(pixels)
        self.notes: list[str] = []
        recipe = RECIPES[self.size]
        if self.schema.binary:  # a true likelihood needs no reweighting
            recipe = replace(recipe, full=replace(recipe.full, kl_weight=1.0))
        paces = {
            name: replace(
                pace,
                steps=min(pace.steps, max(MIN_STEPS, MAX_EPOCHS * len(pixels) // pace.batch_size)),
            )
            for name, pace in recipe.paces.items()
        }
        self.recipe = replace(recipe, paces=paces)

    def __len__(self) -> int:
        return len(self.pixels)

    def contents(self) -> Iterable[Tensor]:
        return self.pixels.values, self.pixels.missing

    def lessons(self, model: Model) -> list[Lesson]:
        return [
            Lesson(name, member, partial(self._open, model, name, member))
            for name in ("full", "partial", "critic")
            for member in range(len(getattr(model, name)))
        ]

    @contextmanager
    def _open(self, model: Model, name: str, member: int, seed: int) -> Iterator[Setting]:
        batch_size = self.recipe.paces[name].batch_size
        holes = None if name == "full" else self._holes
        yield getattr(model, name)[member], ShuffledItems(self.pixels, batch_size, seed, holes)

    def _holes(self, count: int, generator: Generator) -> Tensor:
        return mixed_holes(count, self.schema.shape[1:], generator)
