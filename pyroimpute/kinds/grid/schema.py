"""What is common to data shaped (n, channels, *grid)."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self, cast

import numpy as np
import torch
from msgspec import Meta
from torch import Tensor, nn

from pyroimpute.batch import Batch
from pyroimpute.config import DataOptions, FullSettings, PartialSettings, TableOptions
from pyroimpute.errors import InputError
from pyroimpute.kinds.base import Hyperparameters, Networks, Schema, Weights
from pyroimpute.kinds.data import ArrayData, Data
from pyroimpute.kinds.grid.continuous import Continuous, calibration, lattice_rounds
from pyroimpute.kinds.grid.encoding import Affine, Coding, Framing
from pyroimpute.kinds.grid.hyperparameters import real_hyperparameters
from pyroimpute.kinds.grid.interpolation import interpolated
from pyroimpute.kinds.grid.loading import as_series, collection_of
from pyroimpute.kinds.grid.networks import (
    FullRealEncoder,
    GridSize,
    PartialRealEncoder,
    RealDecoder,
)
from pyroimpute.kinds.grid.plan import GridPlan
from pyroimpute.kinds.grid.sampler import GridSampler
from pyroimpute.kinds.grid.windows import tiles
from pyroimpute.likelihoods import Likelihood
from pyroimpute.sampling.inference import Member
from pyroimpute.training.loader import Loader

Side = Annotated[int, Meta(ge=1, le=1 << 16)]
MAX_ITEM_CELLS = 1 << 21
WINDOWS = {1: (256,), 2: (64, 64), 3: (16, 16, 16)}  # by the number of axes


@dataclass(frozen=True, kw_only=True)
class GridSchema(Schema):
    network_size: ClassVar[Any] = GridSize
    # Stage one's encoder, stage two's, and the decoder of each.
    networks: ClassVar[Sequence[Callable[..., nn.Module]]]
    max_channels: ClassVar[int] = 64
    is_picture: ClassVar[bool] = False  # so it may be resized or mirrored, and grey or in colour
    may_be_aligned: ClassVar[bool] = True  # so that a position means the same in every item

    # Channels, and one to three further axes: a whole item, or a window.
    shape: Annotated[tuple[Side, ...], Meta(min_length=2, max_length=4)]
    windowed: bool = False  # the training items were larger than `shape`
    channels_last: bool = False  # the user's series are (n, time, channels)

    def __post_init__(self) -> None:
        if self.shape[0] > self.max_channels or math.prod(self.shape) > MAX_ITEM_CELLS:
            raise InputError(f"An item of shape {self.shape} is too large for a model")

    @classmethod
    def plan(cls, data: Any, missing: Any, options: DataOptions, schema: Self | None) -> GridPlan:
        if options.table != TableOptions():
            raise InputError("Options that name columns are for tables, and this data is not one.")
        last = schema.channels_last if schema else options.channels_last
        if last or getattr(data, "ndim", None) == 1:
            data, missing = as_series(data, missing, last)
            options = replace(options, kind=options.kind or "signal")
        return GridPlan.of(collection_of(data, missing), options, schema)

    @classmethod
    @abstractmethod
    def describe(
        cls, parts: Sequence[ArrayData], shape: tuple[int, ...], windowed: bool
    ) -> "GridSchema":
        """The schema for these training items."""

    @classmethod
    def window(cls, axes: int) -> tuple[int, ...]:
        return WINDOWS[axes]

    @staticmethod
    def check(data: ArrayData) -> ArrayData:
        if data.values.is_floating_point() and (wrong := data.values.isinf() & ~data.missing).any():
            place = tuple(torch.as_tensor(data.like_input(wrong)).nonzero()[0].tolist())
            raise InputError(f"The value at {place} is infinite. Give it a number, or make it NaN.")
        return data

    @property
    def axes(self) -> int:
        return len(self.shape) - 1

    @property
    def resizes(self) -> bool:
        """Whole pictures are brought to the model's size. All else keeps its own resolution."""
        return self.is_picture and not self.windowed

    @abstractmethod
    def hyperparameters(self, size: str, parts: Sequence[ArrayData]) -> Hyperparameters: ...

    @abstractmethod
    def coding(self, dtype: torch.dtype) -> Coding: ...

    def coding_of(self, data: Data) -> Coding:
        return self.coding(data.values.dtype)

    def frame(self, batch: Batch) -> Framing:
        return Framing(batch)

    def with_stand_ins(self, batch: Batch) -> Batch:
        """Stage one encodes whole items, so their own holes are interpolated, and not scored."""
        if batch.seen.all():
            return batch
        return replace(batch, values=interpolated(batch.values, batch.seen, batch.values.mean()))

    def initialise(self, member: Member, loader: Loader, parts: Sequence[ArrayData]) -> None:
        """Called before a member's stage two is trained."""

    def calibrate(self, member: Member, loader: Loader) -> None:
        """Called once a member's stage two is trained."""

    @property
    def network_arguments(self) -> dict[str, float]:
        return {}

    def full_networks(self, likelihood: Likelihood, settings: FullSettings) -> Networks:
        encoder, _, decoder = self.networks
        sizes = self.shape, settings.latent_dim, settings.networks
        return encoder(*sizes, **self.network_arguments), decoder(*sizes, **self.network_arguments)

    def partial_networks(
        self, likelihood: Likelihood, settings: PartialSettings, latent_dim: int
    ) -> Networks:
        _, encoder, decoder = self.networks
        sizes = self.shape, latent_dim, settings.networks
        arguments = self.network_arguments
        return encoder(*sizes, settings.context_dim, **arguments), decoder(*sizes, **arguments)

    def sampler(self, members: Sequence[Member], data: Data, donors: bool) -> GridSampler:
        return GridSampler(members, self, self.coding_of(data))

    def sample(self, data: Any, choose: Callable[[int], np.ndarray]) -> Any:
        own = self.shape[::-1] if self.channels_last else self.shape
        if not self.windowed and getattr(data, "shape", ())[1:] == own:
            return super().sample(data, choose)
        dataset = self.plan(data, None, DataOptions(), self).dataset
        batch = dataset[torch.from_numpy(choose(len(dataset)))]
        values = self.coding(torch.float64).decode(batch.values, torch.float64)
        values = values.masked_fill(~batch.seen, torch.nan)
        return values.mT if self.channels_last else values

    def tiles(self, events: Tensor, holes: Tensor) -> tuple[Tensor, Tensor]:
        channels, *window = self.shape
        # Either may be grey, or grey saved as colour.
        events, holes = (
            tiles(each[:, :channels].expand(-1, channels, *each.shape[2:]), window)
            for each in (events, holes.float())
        )
        return events, holes == 1


@dataclass(frozen=True, kw_only=True)
class RealSchema(GridSchema):
    """Real values, each with a mean and a spread. Their detail is drawn in rounds."""

    networks = FullRealEncoder, PartialRealEncoder, RealDecoder
    centre: ClassVar[float] = 0.0  # of the values, as the networks see them
    spread: ClassVar[float] = 1.0
    # Format 1 measured neither of these.
    usual_correlation: ClassVar[float] = 0.0
    usual_factors: ClassVar[Sequence[float]] = ()

    @abstractmethod
    def coding(self, dtype: torch.dtype) -> Affine: ...

    @property
    def network_arguments(self) -> dict[str, float]:
        return {"centre": self.centre, "spread": self.spread}

    def likelihood(self, settings: FullSettings) -> Likelihood:
        coding = self.coding(torch.float64)
        bounds = torch.tensor([coding.lows, coding.highs], dtype=torch.float64, device="cpu")
        coded = coding.encode(bounds.expand(-1, self.shape[0])).T.tolist()
        return Continuous(self.spread, list(map(tuple, coded)), self.is_picture)

    def hyperparameters(self, size: str, parts: Sequence[ArrayData]) -> Hyperparameters:
        return real_hyperparameters(size, self.shape)

    def calibrate(self, member: Member, loader: Loader) -> None:
        decoder = cast(RealDecoder, member.stage.decoder)
        batches = loader.validation(decoder.correlation.device)
        decoder.factors, decoder.correlation = calibration(member, batches)

    def migrate_weights(self, weights: Weights, settings: FullSettings, version: int) -> Weights:
        if version > 1:
            return weights
        factors = torch.tensor(self.usual_factors or [1.0] * lattice_rounds(self.axes)).float()
        correlation = torch.full((self.shape[0],) * 2, self.usual_correlation).float()
        added = {
            "correlation": correlation.fill_diagonal_(1).repeat(len(factors), 1, 1),
            "factors": factors,
        }
        stages = {".".join(name.split(".")[:2]) for name in weights}
        return weights | {
            f"{stage}.decoder.{name}": each.clone()
            for stage in stages
            for name, each in added.items()
        }
