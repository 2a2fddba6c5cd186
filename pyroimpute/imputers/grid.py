"""The imputer for images, signals, volumes and tokens."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from pyroimpute import inference
from pyroimpute.batch import Batch
from pyroimpute.blueprints import GridBlueprint, GridSchema
from pyroimpute.imputers.base import Imputer
from pyroimpute.member import Member
from pyroimpute.predictive import Units
from pyroimpute.randomness import some_seed
from pyroimpute.schema.codings import as_real
from pyroimpute.schema.grids import Grids, GridUnits, coded
from pyroimpute.windows import fill_in_windows, tiles

# From items as the networks see them, and whether their holes are isolated, to (count, n, *item).
Infer = Callable[[Batch, bool], Tensor]


class GridImputer(Imputer):
    """Data is (n, channels, *grid). Images are floats in [0, 1], unsigned integers or booleans."""

    @property
    def schema(self) -> GridSchema:
        return cast(GridSchema, self.model.schema)

    @property
    def _resizes(self) -> bool:
        """Whole images are brought to the model's size. All else keeps its own resolution."""
        return self.schema.kind == "image" and not self.schema.windowed

    def as_batch(self, x: Any, missing: Any) -> Batch:
        grids = self.schema.read(x, missing, any_size=self._resizes)
        coding = self.schema.coding(grids.values.dtype)
        return self.schema.frame(coded(coding, grids.values, grids.missing)).batch

    def in_units(self, x: Any, missing: Any, in_pieces: bool = False) -> tuple[Tensor, Units]:
        shape = self.schema.shape
        grids = self.schema.read(x, missing, any_size=in_pieces and not self._resizes)
        events = as_real(grids.values).masked_fill(grids.missing, torch.nan)
        if in_pieces:
            # Either may be grey, or grey saved as colour.
            events = tiles(events[:, : shape[0]].expand(-1, shape[0], *events.shape[2:]), shape[1:])
        elif len(grids.user_shape) < events.dim() and shape[0] == 1:
            events = events.squeeze(1)  # it came without a channel axis
        holes = cast(GridBlueprint, self.model.blueprint).holes
        return events, GridUnits(shape, self.schema.coding(grids.values.dtype), holes)

    def _draws(
        self, x: Any, missing: Any, members: list[Member], count: int, seed: int | None
    ) -> Any:
        grids, generator = self.schema.read(x, missing, any_size=True), self._generator(seed)

        def infer(members: list[Member], count: int, batch: Batch, isolated: bool) -> Tensor:
            members = [replace(each, rounds=1) if isolated else each for each in members]
            return inference.draw(members, batch, count, generator)

        if not self._in_windows(grids):
            drawn = self._filled(grids.values, grids.missing, partial(infer, members, count))
            return grids.like_input(drawn)
        completions, first = grids.values.new_empty((count, *grids.values.shape)), some_seed(seed)
        for draw, completion in enumerate(completions):
            own = partial(infer, [self._turn(members, first, draw, 0)[0]], 1)
            self._fill_in_windows(completion.copy_(grids.values), grids.missing, own)
        return grids.like_input(completions)

    def _best_guess(self, x: Any, missing: Any, members: list[Member]) -> Any:
        def infer(batch: Batch, isolated: bool) -> Tensor:
            chosen = [replace(each, mean_latents=1) if isolated else each for each in members]
            return inference.mean(chosen, batch)[None]

        grids = self.schema.read(x, missing, any_size=True)
        if not self._in_windows(grids):
            return grids.like_input(self._filled(grids.values, grids.missing, infer)[0])
        self._fill_in_windows(completion := grids.values.clone(), grids.missing, infer)
        return grids.like_input(completion)

    def _by_item(self, by_piece: Tensor, x: Any) -> Tensor:
        items = len(self.schema.read(x, None, any_size=True))
        return by_piece.view(items, -1).sum(1) if items else by_piece

    def _in_windows(self, grids: Grids) -> bool:
        return not self._resizes and grids.values.shape[2:] != self.schema.shape[1:]

    def _fill_in_windows(self, values: Tensor, holes: Tensor, infer: Infer) -> None:
        def fill(windows: Tensor, unseen: Tensor, isolated: bool) -> Tensor:
            return self._filled(windows, unseen, infer, isolated)[0]

        fill_in_windows(values, holes, self.schema.shape[1:], fill)

    def _filled(
        self, values: Tensor, holes: Tensor, infer: Infer, isolated: bool = False
    ) -> Tensor:
        """(count, *values.shape): the user's own values, with the holes inferred."""
        coding = self.schema.coding(values.dtype)
        framing = self.schema.frame(coded(coding, values, holes))
        inferred = infer(framing.batch.to(self.device), isolated).cpu()
        completions = values.new_empty((len(inferred), *values.shape))
        for completion, own in zip(completions, inferred, strict=True):
            completion.copy_(coding.decode(framing.restore(own), values.dtype).where(holes, values))
        return completions
