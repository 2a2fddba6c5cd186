"""The protocol that a kind of data follows. Its defaults serve real numbers of one shape."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np
import torch
from torch import Generator, Tensor, nn

from pyroimpute.config import DataOptions, FullSettings, PartialSettings
from pyroimpute.errors import InputError
from pyroimpute.flows import Flow
from pyroimpute.kinds.data import ArrayData, Data, as_tensor
from pyroimpute.likelihoods import Likelihood
from pyroimpute.randomness import uniform
from pyroimpute.sampling.inference import Member
from pyroimpute.sampling.sampler import Sampler
from pyroimpute.stages import FullStage, PartialStage
from pyroimpute.stages.partial import OBJECTIVES
from pyroimpute.training.loader import Dataset, Loader
from pyroimpute.training.loop import Stage
from pyroimpute.training.schedule import Schedule

if TYPE_CHECKING:
    from pyroimpute.kinds.model import Model

Networks = tuple[nn.Module, nn.Module]  # an encoder and a decoder
Weights = dict[str, Tensor]
Setup = tuple[Stage, Loader]


class Schema(ABC):
    """A subclass is a kind of data. An instance is what a model records about its training data.

    Subclasses are frozen dataclasses, whose fields are saved in the model file.
    """

    name: ClassVar[str]  # in model files, and for `fit`'s `kind`
    noun: ClassVar[str] = "arrays"
    option: ClassVar[str] = "--array"  # with which `impute` fills it
    network_size: ClassVar[Any] = Any  # the type of its settings' `networks`
    partial_stage: ClassVar[type[PartialStage]] = PartialStage
    threads: ClassVar[int | None] = None  # that suit its networks; None leaves the user's number
    shape: tuple[int, ...]  # of an item, as the networks see it

    @classmethod
    @abstractmethod
    def plan(
        cls, data: Any, missing: Any, options: DataOptions, schema: Self | None
    ) -> "TrainingPlan":
        """How to train on this data. `schema` is stage one's, if that is already trained."""

    @abstractmethod
    def likelihood(self, settings: FullSettings) -> Likelihood:
        """How cells are scored and drawn, and in which order."""

    @abstractmethod
    def full_networks(self, likelihood: Likelihood, settings: FullSettings) -> Networks: ...

    @abstractmethod
    def partial_networks(
        self, likelihood: Likelihood, settings: PartialSettings, latent_dim: int
    ) -> Networks: ...

    def stage_one(self, likelihood: Likelihood, settings: FullSettings) -> nn.Module:
        networks = self.full_networks(likelihood, settings)
        return FullStage(*networks, likelihood, settings.latent_dim, settings.kl_weight)

    def stage_two(self, full: Any, likelihood: Likelihood, settings: PartialSettings) -> nn.Module:
        networks = self.partial_networks(likelihood, settings, full.latent_dim)
        flow = Flow(
            full.latent_dim,
            settings.context_dim,
            settings.flow,
            settings.flow_depth,
            settings.flow_hidden,
        )
        return self.partial_stage(full, *networks, flow, OBJECTIVES[settings.preset])

    def holes(self, count: int, generator: Generator) -> Tensor:
        """Holes to train on, which broadcast to (count, *shape)."""
        rates = uniform(generator, count, *[1] * len(self.shape))
        return uniform(generator, count, *self.shape) < rates

    def holes_like(self, events: Tensor, generator: Generator) -> Tensor:
        """Holes for these events, like those of training."""
        return self.holes(len(events), generator).expand(-1, *self.shape).reshape(events.shape)

    def read(self, x: Any, missing: Any = None) -> Data:
        """The one way in for data to fill or to score."""
        shape = tuple(as_tensor(x).shape)
        if shape[-len(self.shape) :] != self.shape:
            raise InputError(f"The model takes items of shape {self.shape}, not data of {shape}.")
        return ArrayData(x, missing, self.shape)

    def sampler(self, members: Sequence[Member], data: Data, donors: bool) -> Sampler:
        """For this data. With `donors`, its items may inform each other."""
        return Sampler(members)

    def sample(self, data: Any, choose: Callable[[int], np.ndarray]) -> Any:
        """Some items of training data, at the model's size. `choose` picks among so many."""
        return data[choose(len(data))]

    def tiles(self, events: Tensor, holes: Tensor) -> tuple[Tensor, Tensor]:
        """Both, cut to the model's size if it sees items through a window."""
        return events, holes

    def summary(self) -> Any:
        raise self._has_no_columns()

    @property
    def rule_texts(self) -> list[str]:
        return []

    def summary_lines(self) -> list[str]:
        return []

    @property
    def event_columns(self) -> list[str]:
        raise self._has_no_columns()

    def to_frame(self, events: Any) -> Any:
        raise self._has_no_columns()

    def _has_no_columns(self) -> InputError:
        return InputError(f"The model is of {self}, which have no columns.")

    @classmethod
    def expect(cls, schema: "Schema") -> Self:
        """The schema, where an input can only be of this kind."""
        if not isinstance(schema, cls):
            raise InputError(
                f"The model is of {schema}, not of {cls.noun}. Use it with {schema.option}."
            )
        return schema

    def settings(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)

    @classmethod
    def from_settings(cls, saved: dict[str, Any]) -> Self:
        return msgspec.convert(saved, cls)

    @classmethod
    def migrate_settings(cls, settings: dict[str, Any], version: int) -> None:
        """Brings those of a model file of an earlier format up to date."""
        return

    def migrate_weights(self, weights: Weights, settings: FullSettings, version: int) -> Weights:
        return weights


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    full: FullSettings
    partial: PartialSettings
    schedules: dict[str, Schedule]  # by the names in `STAGE_TITLES`
    ensemble_size: int = 1
    weight_decay: float = 0.03


class Phase(NamedTuple):
    """One run of the training loop. `open(seed)` gives the stage to train, and its batches."""

    stage: str
    member: int | None  # None is all of them
    open: Callable[[int], AbstractContextManager[Setup]]


@dataclass(kw_only=True)
class TrainingPlan:
    """Some training data, and how a model learns it: by default, each stage of each member."""

    schema: Schema
    dataset: Dataset
    hyperparameters: Hyperparameters
    size: str = "small"
    notes: Sequence[str] = ()  # what was made of the data, for the user
    split: tuple[Tensor, Tensor] | None = None  # as for `Loader`

    def __len__(self) -> int:
        """The number of items."""
        return len(self.dataset)

    def contents(self) -> Iterable[Tensor]:
        """Tensors that differ if the data does."""
        batch = self.dataset[torch.arange(len(self.dataset))]
        return batch.values, batch.seen

    def phases(self, model: "Model") -> list[Phase]:
        """In order, for the stages that the model has."""
        return [
            Phase(name, member, partial(self.open, model, name, member))
            for name in ("full", "partial", "critic")
            for member in range(len(getattr(model, name)))
        ]

    def holes(self, model: "Model", count: int, generator: Generator) -> Tensor:
        return self.schema.holes(count, generator)

    @contextmanager
    def open(self, model: "Model", name: str, member: int, seed: int) -> Iterator[Setup]:
        holes = None if name == "full" else partial(self.holes, model)
        batch_size = self.hyperparameters.schedules[name].batch_size
        yield (
            getattr(model, name)[member],
            Loader(self.dataset, batch_size, seed, holes, self.split),
        )
