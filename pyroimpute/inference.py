"""Draws, means and likelihoods from trained members, a cache-sized piece at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Generator, Tensor

from pyroimpute.batch import Batch
from pyroimpute.member import Member
from pyroimpute.randomness import private_generator
from pyroimpute.stages.partial import Encoding
from pyroimpute.stages.sites import scored_cells

CELLS_AT_ONCE = 256 * 28 * 28
LATENTS_AT_ONCE = 4096
MEAN_LOT = 8


def _items_at_once(member: Member, batch: Batch) -> int:
    cells = math.prod(batch.values.shape[1:]) * member.stage.likelihood.cost
    return min(LATENTS_AT_ONCE, max(1, CELLS_AT_ONCE // cells))


def _pieces(member: Member, batch: Batch) -> list[Batch]:
    return batch.split(_items_at_once(member, batch))


def _lots(total: int, width: int) -> list[int]:
    """`total` rows of `width` latents each, in lots that the flow takes at once."""
    lot = max(1, LATENTS_AT_ONCE // width)
    return [min(lot, total - start) for start in range(0, total, lot)]


def _decoded(member: Member, encoding: Encoding, latents: Tensor, piece: Batch) -> Iterator[Any]:
    """The decoder's output for latents (count, n, latent_dim), a few of the count at a time."""
    for some in latents.split(max(1, _items_at_once(member, piece) // len(piece))):
        yield member.stage.decoder(some, encoding.skips)


def draw(
    members: Sequence[Member], batch: Batch, count: int, generator: Generator | None
) -> Tensor:
    """(count, n, *item) completions. Members take turns, each drawing for all the items."""
    values = batch.values.new_empty((count, *batch.values.shape))
    first = int(torch.randint(len(members), (), generator=generator, device=values.device))
    for turn in range(min(count, len(members))):
        member, own = members[(first + turn) % len(members)], values[turn :: len(members)]
        start = 0
        for piece in _pieces(member, batch):
            own[:, start : start + len(piece)] = _draw_piece(member, piece, len(own), generator)
            start += len(piece)
    return values


def _draw_piece(member: Member, piece: Batch, count: int, generator: Generator | None) -> Tensor:
    if member.rounds == 1:
        return _draw_cells(member, piece, ~piece.seen, count, generator)
    turns = member.stage.likelihood.turns(~piece.seen, member.rounds).masked_fill(piece.seen, -1)
    values = _draw_cells(member, piece, turns == 0, count, generator)
    for turn in range(1, member.rounds):
        items = (turns == turn).flatten(1).any(1).nonzero()[:, 0]
        if len(items):
            own = turns[items]
            for drawn in values:
                batch = Batch.hiding(drawn[items], own >= turn)
                drawn[items] = _draw_cells(member, batch, own == turn, 1, generator, turn)[0]
    return values


def _draw_cells(
    member: Member,
    piece: Batch,
    wanted: Tensor,
    count: int,
    generator: Generator | None,
    turn: int = 0,
) -> Tensor:
    encoding, likelihood = member.stage.encode(piece), member.stage.likelihood
    drawn = [
        likelihood.draw(likelihood.in_round(output, turn), wanted, generator)
        for lot in _lots(count, len(piece) * member.candidates)
        for output in _decoded(member, encoding, member.latents(encoding, lot, generator), piece)
    ]
    return torch.where(wanted, torch.cat(drawn), piece.values)


def mean(members: Sequence[Member], batch: Batch) -> Tensor:
    """(n, *item): a mean over fixed random numbers, so an item's is the same in any batch."""

    def piece_mean(piece: Batch) -> Tensor:
        total, generator, wanted = (
            piece.values.new_zeros(()),
            private_generator(0, device=device),
            ~piece.seen,
        )
        for member in members:
            encoding = member.stage.encode(piece)
            for lot in _lots(member.mean_latents, LATENTS_AT_ONCE // MEAN_LOT):
                latents = member.latents(encoding, lot, generator, shared=True)
                for output in _decoded(member, encoding, latents, piece):
                    total = total + likelihood.expectation(output, wanted).sum(0)
        return likelihood.best_guess(total / sum(member.mean_latents for member in members))

    device, likelihood = batch.values.device, members[0].stage.likelihood
    means = torch.cat([batch.values[:0], *map(piece_mean, _pieces(members[0], batch))])
    return torch.where(batch.seen, batch.values, means)


def log_likelihood(
    members: Sequence[Member], batch: Batch, particles: int, generator: Generator | None = None
) -> Tensor:
    """(n,): an estimate of log p(hidden | seen) whose expectation is a lower bound.

    Latents come from stage one, which sees the truth, and are weighted by
    p(hidden | z, seen) q(z | seen) / p(z | x). One particle gives the ELBO; more tighten it.
    """

    def log_weights(member: Member, piece: Batch) -> Iterator[Tensor]:
        stage = member.stage
        encoding, proposal = stage.encode(piece), stage.full.posterior(piece.values)
        for lot in _lots(particles, len(piece)):
            noise = proposal.mean.new_empty((lot, *proposal.shape())).normal_(generator=generator)
            latents = proposal.mean + proposal.stddev * noise
            fits = [
                scored_cells(stage.likelihood, output, piece.hidden).log_prob(piece.values)
                for output in _decoded(member, encoding, latents, piece)
            ]
            prior = member.log_density(encoding, latents, generator)
            yield torch.cat(fits) + prior - proposal.log_prob(latents)

    sums = [
        torch.cat([lot for member in members for lot in log_weights(member, piece)]).logsumexp(0)
        for piece in _pieces(members[0], batch)
    ]
    bounds = torch.cat([batch.values.new_empty(0), *sums]) - math.log(particles * len(members))
    return torch.where(batch.hidden.flatten(1).any(1), bounds, 0.0)
