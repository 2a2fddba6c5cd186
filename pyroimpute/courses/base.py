"""What `fitting` needs to know about some training data."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from pyroimpute.blueprints import Schema
from pyroimpute.model import Model
from pyroimpute.recipe import Recipe
from pyroimpute.training.loop import Stage
from pyroimpute.training.source import BatchSource

Setting = tuple[Stage, BatchSource]


@dataclass(frozen=True)
class Lesson:
    """One run of the training loop. `open(seed)` gives the stage to train, and its batches."""

    stage: str
    member: int | None  # None is all of them
    open: Callable[[int], AbstractContextManager[Setting]]


class Course(Protocol):
    @property
    def schema(self) -> Schema: ...

    size: str
    recipe: Recipe
    notes: list[str]  # what was made of the data, for the user

    def __len__(self) -> int:
        """The number of items."""

    def contents(self) -> Iterable[Tensor]:
        """Tensors that differ if the data does."""

    def lessons(self, model: Model) -> list[Lesson]:
        """In order, for the stages that the model has."""
