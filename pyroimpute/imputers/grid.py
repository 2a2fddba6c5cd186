"""The imputer for images, signals, volumes and tokens."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Generator, Tensor

from pyroimpute.batch import Batch
from pyroimpute.blueprints import GridBlueprint, GridSchema
from pyroimpute.imputers.base import Imputer
from pyroimpute.kinds.grid.sampler import GridSampler
from pyroimpute.member import Member
from pyroimpute.sampler import Sampler
from pyroimpute.schema.codings import as_dtype, as_real
from pyroimpute.schema.grids import Grids, coded
from pyroimpute.windows import tiles


class GridImputer(Imputer):
    """Data is (n, channels, *grid). Images are floats in [0, 1], unsigned integers or booleans."""

    @property
    def schema(self) -> GridSchema:
        return cast(GridSchema, self.model.schema)

    def as_batch(self, x: Any, missing: Any) -> Batch:
        grids = self.schema.read(x, missing, any_size=self.schema.resizes)
        coding = self.schema.coding(grids.values.dtype)
        return self.schema.frame(coded(coding, grids.values, grids.missing)).batch

    def events(
        self, x: Any, missing: Any, members: list[Member], own_size: bool = False
    ) -> tuple[Tensor, Sampler]:
        grids = self.schema.read(x, missing, any_size=not (own_size or self.schema.resizes))
        events = as_real(grids.values).masked_fill(grids.missing, torch.nan)
        if len(grids.user_shape) < events.dim() and events.shape[1] == 1:
            events = events.squeeze(1)  # it came without a channel axis
        return events, self._sampler(members, grids)

    def scored_events(
        self, truth: Any, missing: Any, members: list[Member], tiled: bool = False
    ) -> tuple[Tensor, Tensor, Sampler]:
        grids = self.schema.read(truth, None, any_size=not self.schema.resizes)
        events = as_real(grids.values).masked_fill(grids.missing, torch.nan)
        holes = grids.marked(True if missing is None else missing)
        if tiled:
            channels, *window = self.schema.shape
            # Either may be grey, or grey saved as colour.
            events, holes = (
                tiles(each[:, :channels].expand(-1, channels, *each.shape[2:]), window)
                for each in (events, holes.float())
            )
        return events, holes == 1, self._sampler(members, grids)

    def _draws(
        self, x: Any, missing: Any, members: list[Member], count: int, seed: int | None
    ) -> Any:
        grids, generator = self.schema.read(x, missing, any_size=True), self._generator(seed)
        sampler = self._sampler(members, grids)
        return grids.like_input(sampler.draw(grids.values, grids.missing, count, generator))

    def _best_guess(self, x: Any, missing: Any, members: list[Member]) -> Any:
        grids = self.schema.read(x, missing, any_size=True)
        return grids.like_input(self._sampler(members, grids).mean(grids.values, grids.missing))

    def _quantiles(
        self,
        x: Any,
        missing: Any,
        members: list[Member],
        levels: Sequence[float],
        count: int,
        generator: Generator | None,
    ) -> Any:
        grids = self.schema.read(x, missing, any_size=True)
        values, sampler = grids.values, self._sampler(members, grids)
        found = sampler.quantiles(values, grids.missing, levels, count, generator)
        return grids.like_input(as_dtype(found, values.dtype).where(grids.missing, values))

    def _sampler(self, members: list[Member], grids: Grids) -> GridSampler:
        coding, blueprint = self.schema.coding(grids.values.dtype), self.model.blueprint
        holes = cast(GridBlueprint, blueprint).holes
        return GridSampler(members, self.schema, coding, holes, self.device)
