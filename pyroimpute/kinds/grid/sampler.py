"""A grid's distribution, in its own values and at any size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from pyroimpute import inference
from pyroimpute.batch import Batch
from pyroimpute.blueprints import GridSchema
from pyroimpute.errors import InputError
from pyroimpute.member import Member
from pyroimpute.sampler import Domain, Sampler
from pyroimpute.schema.codings import Affine, Coding
from pyroimpute.windows import fill_in_windows

# From members and items as the networks see them, to (count, n, *item).
Infer = Callable[[Sequence[Member], Batch], Tensor]


@dataclass(frozen=True)
class GridSampler(Sampler):
    """Values are (n, channels, *grid). The axis of a lone channel may be left out."""

    schema: GridSchema
    coding: Coding
    training_holes: Callable[[int, Generator], Tensor]
    device: torch.device

    def draw(
        self,
        values: Tensor,
        holes: Tensor,
        count: int,
        generator: Generator | None,
        latents: Tensor | None = None,
    ) -> Tensor:
        def infer(count: int) -> Infer:
            return lambda members, batch: inference.draw(members, batch, count, generator, latents)

        shape, (values, holes) = values.shape, map(self._with_channels, (values, holes))
        if not self._in_windows(values):
            drawn = self._filled(self.members, Batch.hiding(values, holes), infer(count))
            return drawn.view(count, *shape)
        completions = values.expand(count, *values.shape).clone()
        first = int(torch.randint(len(self.members), (), generator=generator, device=self.device))
        for draw in range(count):
            member = self.members[(first + draw) % len(self.members)]
            self._fill_in_windows([member], completions[draw], holes, infer(1))
        return completions.view(count, *shape)

    def mean(self, values: Tensor, holes: Tensor, latents: Tensor | None = None) -> Tensor:
        def infer(members: Sequence[Member], batch: Batch) -> Tensor:
            return inference.mean(members, batch, latents)[None]

        shape, (values, holes) = values.shape, map(self._with_channels, (values, holes))
        if not self._in_windows(values):
            return self._filled(self.members, Batch.hiding(values, holes), infer).view(shape)
        self._fill_in_windows(self.members, completion := values.clone(), holes, infer)
        return completion.view(shape)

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
            coded = self.coding.encode(batch.values)
            seen, hidden = (each & ~coded.isnan() for each in (batch.seen, batch.hidden))
            framing = self.schema.frame(Batch(coded.where(seen, 0), seen, hidden))
            framed = framing.with_truth(coded.where(seen | hidden, 0)).to(self.device)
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
        seen, hidden = ~holes & ~values.isnan(), holes & ~values.isnan()
        if self._in_windows(values):
            total = inference.log_mean_exp(torch.stack(list(map(swept, self.members))))
        else:
            total = scores(self.members, Batch(values, seen, hidden), particles)
        # Grey saved as colour is scored once.
        slopes = self.coding.log_slopes(values.detach()).where(hidden, 0)[:, : self.schema.shape[0]]
        if getattr(self.schema, "binary", False):
            grey = (self.coding.encode(values.detach()) % 1 != 0) & hidden
            slopes = slopes.masked_fill(grey[:, :1].expand_as(slopes), -torch.inf)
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

    def usual_holes(self, values: Tensor, generator: Generator) -> Tensor:
        holes = self.training_holes(len(values), generator)
        return holes.expand(-1, *self.schema.shape).reshape(values.shape)

    def _with_channels(self, values: Tensor) -> Tensor:
        return values[:, None] if values.dim() == len(self.schema.shape) else values

    def _in_windows(self, values: Tensor) -> bool:
        return not self.schema.resizes and values.shape[2:] != self.schema.shape[1:]

    def _fill_in_windows(
        self, members: Sequence[Member], values: Tensor, holes: Tensor, infer: Infer
    ) -> None:
        def fill(batch: Batch, items: Tensor, isolated: bool) -> Tensor:
            return self._filled(_for_holes(members, isolated), batch, infer)[0]

        fill_in_windows(values, holes, holes, self.schema.shape[1:], fill)

    def _filled(self, members: Sequence[Member], batch: Batch, infer: Infer) -> Tensor:
        """(count, n, *item): a batch of the user's own values, with its hidden cells inferred."""
        coded = self.coding.encode(batch.values)
        seen = batch.seen & ~coded.isnan()
        framing = self.schema.frame(Batch(coded.where(seen, 0), seen, batch.hidden))
        inferred = infer(members, framing.batch.to(self.device)).to(coded.device)
        completions = batch.values.new_empty((len(inferred), *batch.values.shape))
        for draw, own in enumerate(inferred):
            fills = self.coding.decode(framing.restore(own), batch.values.dtype)
            completions[draw] = fills.where(batch.hidden, batch.values)
        return completions


def _for_holes(members: Sequence[Member], isolated: bool) -> Sequence[Member]:
    """Specks have no neighbours to agree with, and leave the latent little to say."""
    return [replace(each, rounds=1, mean_latents=1) if isolated else each for each in members]
