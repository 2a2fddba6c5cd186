"""The imputer for images, signals, volumes and tokens."""

from collections.abc import Callable
from dataclasses import replace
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
        exact = (
            torch.promote_types(grids.values.dtype, torch.float32)
            if grids.values.is_floating_point()
            else None
        )
        events = grids.values.to(
            exact or (torch.float64 if grids.values.element_size() > 2 else torch.float32)
        )
        events = events.masked_fill(grids.missing, torch.nan)
        if in_pieces:
            # Grey for a colour model, or grey saved as colour for a grey one.
            events = (
                events.expand(-1, shape[0], *events.shape[2:])
                if events.shape[1] == 1
                else events[:, : shape[0]]
            )
            events = tiles(events, shape[1:])
        elif len(grids.user_shape) < events.dim() and shape[0] == 1:
            events = events.squeeze(1)  # it came without a channel axis
        holes = cast(GridBlueprint, self.model.blueprint).holes
        return events, GridUnits(shape, self.schema.coding(grids.values.dtype), holes)

    def _draws(
        self, x: Any, missing: Any, members: list[Member], count: int, seed: int | None
    ) -> Any:
        grids, generator = self.schema.read(x, missing, any_size=True), self._generator(seed)
        if not self._in_windows(grids):
            return grids.like_input(
                self._filled(
                    grids.values,
                    grids.missing,
                    lambda batch, _: inference.draw(members, batch, count, generator),
                )
            )
        completions, first = grids.values.new_empty((count, *grids.values.shape)), some_seed(seed)
        for turn, completion in enumerate(completions):
            member = self._turn(members, first, turn, 0)[0]

            def infer(batch: Batch, isolated: bool, member: Member = member) -> Tensor:
                return inference.draw(
                    [replace(member, rounds=1) if isolated else member], batch, 1, generator
                )

            self._fill_in_windows(completion.copy_(grids.values), grids.missing, infer)
        return grids.like_input(completions)

    def _best_guess(self, x: Any, missing: Any, members: list[Member]) -> Any:
        def infer(batch: Batch, isolated: bool) -> Tensor:
            chosen = (
                [replace(member, mean_latents=1) for member in members] if isolated else members
            )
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
