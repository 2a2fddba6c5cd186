"""A grid's distribution, in its own values and at any size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Generator, Tensor

from pyroimpute.batch import Batch
from pyroimpute.errors import InputError
from pyroimpute.kinds.grid.encoding import Affine, Coding
from pyroimpute.kinds.grid.windows import fill_in_windows
from pyroimpute.sampling import inference
from pyroimpute.sampling.inference import Member
from pyroimpute.sampling.sampler import Cells, Domain, Sampler, member_of_draw

if TYPE_CHECKING:
    from pyroimpute.kinds.grid.schema import GridSchema


@dataclass(frozen=True)
class GridSampler(Sampler):
    """Values are (n, channels, *grid). The axis of a lone channel may be left out."""

    schema: "GridSchema"
    coding: Coding

    def check_size(self, values: Tensor, one_latent: bool = False) -> None:
        shape = tuple(self._with_channels(values).shape[1:])
        if shape != self.schema.shape and (one_latent or self.schema.resizes):
            raise InputError(
                f"This needs items of the model's own shape, {self.schema.shape}, not {shape}."
            )

    def encode(self, values: Tensor, holes: Tensor) -> Cells:
        if self._in_windows(values):
            self.check_size(values, one_latent=True)
        cells = self._cells(Batch.hiding(self._with_channels(values), self._with_channels(holes)))
        return Cells(cells.batch, lambda fills: cells.decode(fills).view(len(fills), *values.shape))

    def draw(
        self,
        values: Tensor,
        holes: Tensor,
        count: int,
        generator: Generator | None,
        latents: Tensor | None = None,
    ) -> Tensor:
        if values.dtype == torch.uint16:  # on which torch can do little
            return self.draw(values.int(), holes, count, generator, latents).to(values)
        if not self._in_windows(values):
            return super().draw(values, holes, count, generator, latents)

        def infer(cells: Cells, members: Sequence[Member]) -> Tensor:
            return cells.draw(members, 1, generator)[0]

        completions = values.expand(count, *values.shape).clone()
        first = int(torch.randint(len(self.members), (), generator=generator, device=self.device))
        for draw in range(count):
            member = member_of_draw(self.members, first, draw)
            self._fill_in_windows([member], completions[draw], holes, infer)
        return completions

    def mean(self, values: Tensor, holes: Tensor, latents: Tensor | None = None) -> Tensor:
        if values.dtype == torch.uint16:
            return self.mean(values.int(), holes, latents).to(values)
        if not self._in_windows(values):
            return super().mean(values, holes, latents)
        completion = values.clone()
        self._fill_in_windows(self.members, completion, holes, Cells.mean)
        return completion

    def log_prob(
        self,
        values: Tensor,
        holes: Tensor,
        particles: int,
        generator: Generator | None,
        latents: Tensor | None = None,
        shared: bool = False,
    ) -> Tensor:
        def scores(members: Sequence[Member], batch: Batch, particles: int) -> Tensor:
            codes = self.coding.encode(batch.values)
            seen, hidden = (each & ~codes.isnan() for each in (batch.seen, batch.hidden))
            framing = self.schema.frame(Batch(codes.where(seen, 0), seen, hidden))
            framed = framing.with_truth(codes.where(seen | hidden, 0)).to(self.device)
            total = inference.log_likelihood(members, framed, particles, generator, latents, shared)
            return total.to(values.device)

        def swept(member: Member) -> Tensor:
            """The windows are those of a draw, with the truth in place of what was drawn."""
            total = torch.zeros(len(values), device=values.device)

            def score(batch: Batch, items: Tensor, isolated: bool) -> Tensor:
                own = scores(
                    _for_holes([member], isolated), batch, -(-particles // len(self.members))
                )
                total.index_add_(0, items, own.to(total))
                return batch.values

            fill_in_windows(values.clone(), ~seen, hidden, self.schema.shape[1:], score)
            return total

        values, holes = map(self._with_channels, (values, holes))
        seen = ~holes & ~values.isnan()
        hidden = holes & ~values.isnan()
        if self._in_windows(values):
            total = inference.log_mean_exp(torch.stack(list(map(swept, self.members))))
        else:
            total = scores(self.members, Batch(values, seen, hidden), particles)
        # Grey saved as colour is scored once.
        slopes = self.coding.log_slopes(values.detach()).where(hidden, 0)[:, : self.schema.shape[0]]
        return total + slopes.flatten(1).sum(1).to(total)

    def domain(self, values: Tensor, holes: Tensor) -> Domain:
        if not (isinstance(self.coding, Affine) and self.members[0].stage.likelihood.continuous):
            raise InputError(
                "Gradients cannot move tokens, or pixels that are black or white. Use importance "
                "sampling."
            )
        low, high = self.coding.limits(self._with_channels(values))
        return Domain(low, high, *values.new_zeros(2))

    def spreads(self, values: Tensor) -> Tensor:
        items = self._with_channels(values)
        spreads = self.coding.spreads(torch.empty_like(items[:0], dtype=torch.float64))
        return spreads.expand(items.shape[1:]).reshape(values.shape[1:])

    def _with_channels(self, values: Tensor) -> Tensor:
        return values[:, None] if values.dim() == len(self.schema.shape) else values

    def _in_windows(self, values: Tensor) -> bool:
        return (
            not self.schema.resizes and values.shape[-self.schema.axes :] != self.schema.shape[1:]
        )

    def _fill_in_windows(
        self,
        members: Sequence[Member],
        values: Tensor,
        holes: Tensor,
        infer: Callable[[Cells, Sequence[Member]], Tensor],
    ) -> None:
        def fill(batch: Batch, items: Tensor, isolated: bool) -> Tensor:
            return infer(self._cells(batch), _for_holes(members, isolated))

        holes = self._with_channels(holes)
        fill_in_windows(self._with_channels(values), holes, holes, self.schema.shape[1:], fill)

    def _cells(self, batch: Batch) -> Cells:
        """From a batch of the user's own values."""
        codes = self.coding.encode(batch.values)
        seen = batch.seen & ~codes.isnan()
        framing = self.schema.frame(Batch(codes.where(seen, 0), seen, batch.hidden))

        def decode(inferred: Tensor) -> Tensor:
            completions = batch.values.new_empty((len(inferred), *batch.values.shape))
            for draw, own in enumerate(inferred.to(codes.device)):
                fills = self.coding.decode(framing.restore(own), batch.values.dtype)
                completions[draw] = fills.where(batch.hidden, batch.values)
            return completions

        return Cells(framing.batch.to(self.device), decode)


def _for_holes(members: Sequence[Member], isolated: bool) -> Sequence[Member]:
    """Specks have no neighbours to agree with, and leave the latent little to say."""
    return [replace(each, rounds=1, mean_latents=1) if isolated else each for each in members]
