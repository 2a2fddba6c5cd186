"""The one distribution over a batch's hidden cells: its draws, its density and its mean.

    p(hidden | seen) = mean over members of ∫ q(z | seen) Π p(a round's cells | z, all before) dz

Each function takes `latents`, (n, latent_dim), to hold z fixed. All work a chunk at a time.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import torch
from torch import Generator, Tensor, nn

from pyroimpute.batch import Batch
from pyroimpute.randomness import private_generator
from pyroimpute.stages import PartialStage
from pyroimpute.stages.critic import log_gain
from pyroimpute.stages.partial import Encoding

RIVAL_SETS = 4  # shared among the latents of one call, which keeps each estimate unbiased
CELLS_AT_ONCE = 256 * 28 * 28
LATENTS_AT_ONCE = 4096
MEAN_LATENTS_AT_ONCE = 8


def standard_noise(
    encoding: Encoding, shape: tuple[int, ...], generator: Generator | None, shared: bool
) -> Tensor:
    """(*shape, n, latent_dim). With `shared`, all the items use the same random numbers.

    Those come in opposite pairs, and an odd one is 0, which steadies a mean.
    """
    items, latent_dim = encoding.posterior.shape()
    count = shape[-1]
    noise = encoding.context.new_empty((*shape, 1 if shared else items, latent_dim))
    noise.normal_(generator=generator)
    if shared:
        noise[..., 1::2, :, :] = -noise[..., : count - 1 : 2, :, :]
        noise[..., count - count % 2 :, :, :] = 0
    return noise


@dataclass(frozen=True)
class Member:
    """A critic chooses each latent from that many `candidates`. Without one, it is the flow's."""

    stage: PartialStage
    critic: nn.Module | None = None
    candidates: int = 1
    rounds: int = 1
    mean_latents: int = 64

    def latents(
        self, encoding: Encoding, count: int, generator: Generator | None, shared: bool = False
    ) -> Tensor:
        """(count, n, latent_dim). `shared` is as for `standard_noise`."""
        noise = standard_noise(encoding, (self.candidates, count), generator, shared)
        latents = encoding.push(noise)
        if self.critic is None:
            return latents[0]
        # The first of these exponential clocks to ring is a draw from the softmax of the scores.
        clocks = noise.new_empty(noise.shape[:-1]).exponential_(generator=generator).log()
        chosen = (clocks - self.critic(latents, encoding.context)).min(0, keepdim=True).indices
        return latents.take_along_dim(chosen[..., None], 0)[0]

    def log_gain(self, encoding: Encoding, latents: Tensor, generator: Generator | None) -> Tensor:
        """What the critic adds to the flow's log density. Its exponential is unbiased."""
        if self.critic is None:
            return latents.new_zeros(())
        sets = min(len(latents), RIVAL_SETS)
        rivals = encoding.draw((self.candidates - 1) * sets, generator).unflatten(0, (-1, sets))
        rival_scores = self.critic(rivals, encoding.context)[:, torch.arange(len(latents)) % sets]
        return log_gain(self.critic(latents, encoding.context), rival_scores)

    def in_rounds(self, batch: Batch) -> list[Batch]:
        """The batch as each round meets it: that round's cells hidden, and earlier ones seen."""
        if self.rounds == 1:
            return [batch]
        round_of = self.stage.likelihood.round_of(batch.hidden, self.rounds)
        return [
            Batch(
                batch.values,
                batch.seen | (batch.hidden & (round_of < current)),
                batch.hidden & (round_of == current),
            )
            for current in range(self.rounds)
        ]


def _items_at_once(member: Member, batch: Batch) -> int:
    cells = math.prod(batch.values.shape[1:]) * member.stage.likelihood.cost
    return min(LATENTS_AT_ONCE, max(1, CELLS_AT_ONCE // cells))


def _slices(total: int, size: int) -> list[slice]:
    size = max(1, size)
    return [slice(start, min(total, start + size)) for start in range(0, total, size)]


def _chunks(member: Member, batch: Batch) -> list[slice]:
    return _slices(len(batch), _items_at_once(member, batch))


def _latent_batches(member: Member, chunk: Batch, count: int) -> list[slice]:
    """So many latents for each item, in batches that the decoder takes at once."""
    return _slices(count, _items_at_once(member, chunk) // len(chunk))


def _items_of(batch: Batch) -> Tensor:
    return batch.hidden.flatten(1).any(1).nonzero()[:, 0]


def draw(
    members: Sequence[Member],
    batch: Batch,
    count: int,
    generator: Generator | None,
    latents: Tensor | None = None,
) -> Tensor:
    """(count, n, *item) completions. The members alternate, each drawing for all the items."""
    values = batch.values.new_empty((count, *batch.values.shape))
    first = int(torch.randint(len(members), (), generator=generator, device=values.device))
    for offset in range(min(count, len(members))):
        member = members[(first + offset) % len(members)]
        own = values[offset :: len(members)]
        for chunk in _chunks(member, batch):
            fixed = None if latents is None else latents[chunk]
            own[:, chunk] = _draw_chunk(member, batch[chunk], len(own), generator, fixed)
    return values


def _draw_chunk(
    member: Member, chunk: Batch, count: int, generator: Generator | None, fixed: Tensor | None
) -> Tensor:
    stage = member.stage
    first, *later = member.in_rounds(chunk)

    def drawn(batch: Batch, encoding: Encoding, latents: Tensor) -> Tensor:
        cells = stage.likelihood.draw(
            stage.decoder(latents, encoding.skips), batch.hidden, generator
        )
        return cells.where(batch.hidden, batch.values)

    encoding = stage.encode(first)
    if fixed is None:
        batches = _slices(count, LATENTS_AT_ONCE // (len(chunk) * member.candidates))
        latents = torch.cat(
            [member.latents(encoding, s.stop - s.start, generator) for s in batches]
        )
    else:
        latents = fixed.expand(count, -1, -1)
    # In the first round the draws share what the encoder saw. After it, each is an item.
    values = chunk.values.expand(count, *chunk.values.shape)
    if first.hidden.any():
        values = torch.cat(
            [drawn(first, encoding, latents[s]) for s in _latent_batches(member, chunk, count)]
        )
    values = values.flatten(0, 1)
    latents = latents.flatten(0, 1)
    for current in later:
        starts = torch.arange(0, len(values), len(chunk), device=values.device)
        places = (starts[:, None] + _items_of(current)).flatten()
        for taken in _slices(len(places), _items_at_once(member, chunk)):
            some = places[taken]
            batch = replace(current[some % len(chunk)], values=values[some])
            values = values.index_copy(0, some, drawn(batch, stage.encode(batch), latents[some]))
    return values.unflatten(0, (count, -1))


def expectation(members: Sequence[Member], batch: Batch, latents: Tensor | None = None) -> Tensor:
    """Means and labels' probabilities, over fixed random numbers: the same in any batch.

    The networks learn every hidden cell's mean in the first round, so no later one is needed.
    Within a round, a chain of cells is followed along one path for each latent.
    """
    counts = [member.mean_latents for member in members]
    likelihood = members[0].stage.likelihood
    device = batch.values.device
    latent_dim = members[0].stage.full.latent_dim
    uniform = _stratified(sum(counts), latent_dim + likelihood.choices, device)
    noises = torch.special.ndtri(uniform[:, :latent_dim]).split(counts)
    choices = uniform[:, latent_dim:].split(counts)

    def terms(chunk: Batch, fixed: Tensor | None) -> Iterator[Tensor]:
        generator = private_generator(0, device=device)
        for member, own, noise in zip(members, choices, noises, strict=True):
            encoding = member.stage.encode(chunk)
            for taken in _slices(len(own), MEAN_LATENTS_AT_ONCE):
                if fixed is not None:
                    chosen = fixed.expand(len(own[taken]), -1, -1)
                elif likelihood.choices:  # so few paths must be spread evenly over the modes
                    chosen = encoding.push(noise[taken, None])
                else:
                    chosen = member.latents(encoding, len(own[taken]), generator, shared=True)
                for some in _latent_batches(member, chunk, len(chosen)):
                    output = member.stage.decoder(chosen[some], encoding.skips)
                    yield likelihood.expectation(output, chunk.hidden, own[taken][some]).sum(0)

    totals = [
        reduce(torch.add, terms(batch[chunk], None if latents is None else latents[chunk]))
        for chunk in _chunks(members[0], batch)
    ]
    return torch.cat(totals) / sum(counts)


def _stratified(count: int, width: int, device: torch.device) -> Tensor:
    """(count, width) uniform numbers, evenly spread in each column, in opposite pairs."""
    generator = private_generator(1)
    pairs = (count + 1) // 2
    order, sides = torch.rand((2, pairs, width), generator=generator, dtype=torch.float32)
    half = (order.argsort(0) + 0.5) / (2 * pairs)
    half = half.where(sides < 0.5, 1 - half)
    return torch.stack([half, 1 - half], 1).flatten(0, 1)[:count].to(device, torch.float32)


def mean(members: Sequence[Member], batch: Batch, latents: Tensor | None = None) -> Tensor:
    """(n, *item): the best guess."""
    if not len(batch):
        return batch.values
    guesses = members[0].stage.likelihood.best_guess(expectation(members, batch, latents))
    return guesses.where(batch.hidden, batch.values)


def log_likelihood(
    members: Sequence[Member],
    batch: Batch,
    particles: int,
    generator: Generator | None = None,
    latents: Tensor | None = None,
    shared: bool = False,
) -> Tensor:
    """(n,): log p(hidden | seen). The integral over z is importance sampled.

    The members share the particles. With `shared`, all the items use the same random numbers.
    """
    each = -(-particles // len(members))
    state = generator.get_state() if shared and generator else None

    def chunk_log_likelihood(chunk: Batch, fixed: Tensor | None) -> Tensor:
        if generator and state is not None:
            generator.set_state(state)
        weights = [
            _log_weights(member, chunk, each, generator, fixed, shared) for member in members
        ]
        return log_mean_exp(torch.cat(weights))

    bounds = [
        chunk_log_likelihood(batch[chunk], None if latents is None else latents[chunk])
        for chunk in _chunks(members[0], batch)
    ]
    total = torch.cat([torch.empty(0, device=batch.values.device, dtype=torch.float32), *bounds])
    return total.where(batch.hidden.flatten(1).any(1), 0.0)


def log_mean_exp(weights: Tensor) -> Tensor:
    # An impossible item has no gradient, and must not make the others' NaN.
    impossible = weights.isneginf().all(0)
    total = weights.masked_fill(impossible, 0).logsumexp(0) - math.log(len(weights))
    return total.masked_fill(impossible, -torch.inf)


def _log_weights(
    member: Member,
    chunk: Batch,
    particles: int,
    generator: Generator | None,
    fixed: Tensor | None,
    shared: bool,
) -> Tensor:
    """(particles, n)"""
    stage = member.stage
    rounds = member.in_rounds(chunk)
    encoding = stage.encode(rounds[0])
    if fixed is None:
        latents, weights = _particles(member, chunk, encoding, particles, generator, shared)
    else:
        latents = fixed[None]
        weights = fixed.new_zeros((1, len(chunk)))
    for current in rounds:
        if not len(items := _items_of(current)):
            continue
        if current is rounds[0]:
            items = torch.arange(len(chunk), device=items.device)
            skips = encoding.skips
        else:
            current = current[items]
            skips = stage.encode(current).skips
        fits = [
            stage.likelihood.log_prob(
                stage.decoder(latents[taken, items], skips), current.hidden, current.values
            )
            .flatten(2)
            .sum(2)
            for taken in _latent_batches(member, current, len(latents))
        ]
        weights = weights.index_add(1, items, torch.cat(fits).to(weights))
    return weights


def _particles(
    member: Member,
    chunk: Batch,
    encoding: Encoding,
    count: int,
    generator: Generator | None,
    shared: bool,
) -> tuple[Tensor, Tensor]:
    """Latents (count, n, latent_dim), and the log of their density over the proposal's.

    They come from stage one, which sees the truth: that is the importance-weighted ELBO. Where the
    latent says little of the holes, some come from the flow, and the weights are normalised. The
    estimate is then exact if it says nothing.
    """
    values = chunk.values
    if not chunk.known.all():  # stage one needs whole items
        rough = replace(member, critic=None, candidates=1, rounds=1, mean_latents=1)
        values = mean([rough], Batch.hiding(values, ~chunk.known))
    proposal = member.stage.full.posterior(values)
    own = int(member.stage.likelihood.flow_share * count)
    noise = standard_noise(encoding, (count,), generator, shared)
    latents = proposal.mean + proposal.stddev * noise[own:]
    if own:
        latents = torch.cat([encoding.push(noise[:own]), latents])
    ratios = []
    gains = []
    for some in latents.split(max(1, LATENTS_AT_ONCE // len(chunk))):
        flow = encoding.posterior.log_prob(some)
        mixture = proposal.log_prob(some)
        if own:
            mixture = (flow + math.log(own / count)).logaddexp(mixture + math.log1p(-own / count))
        ratios.append(flow - mixture)
        gains.append(member.log_gain(encoding, some, generator).expand_as(flow))
    weights = torch.cat(ratios)
    return latents, torch.cat(gains) + (weights - log_mean_exp(weights) if own else weights)
