"""The distribution over a linked table's holes. All its rows are drawn together.

Columns are drawn in rounds, each given those before: what groups share, cells under rules, labels,
and numbers. Within a round the network gives each hole's distribution, and the copula ties them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from pyroimpute.batch import Batch
from pyroimpute.errors import InputError
from pyroimpute.kinds.table.linked.context import Context
from pyroimpute.kinds.table.linked.copula import LabelChain
from pyroimpute.kinds.table.linked.links import Links
from pyroimpute.kinds.table.linked.network import MIDDLE, NO_ROW_LATENT, LinkedStage
from pyroimpute.kinds.table.linked.ruling import Ruling
from pyroimpute.kinds.table.sampler import TableSampler, as_numpy, with_computed
from pyroimpute.randomness import part_seed, private_generator, some_seed
from pyroimpute.sampling.inference import log_mean_exp
from pyroimpute.sampling.sampler import member_of_draw

LABEL_ROUNDS = 4
FOLDS = 7  # in which whole rows are scored
NODES = 7  # of the quadrature that gives a number's mean

Shared = Sequence[tuple[int, int]]  # columns that groups share, each with the groups' level


def spread_over_groups(batch: Batch, links: Links, shared: Shared) -> Batch:
    """Where a group has a value of a column that it shares, all its rows see that value."""
    values = batch.values.clone()
    seen = batch.seen.clone()
    for column, level in shared:
        before, after = links.nearest(seen[:, column, None], level)
        source = before.where(before >= 0, after)[:, 0]
        values[:, column] = values[:, column].where(
            seen[:, column] | (source < 0), values[source, column]
        )
        seen[:, column] |= source >= 0
    return Batch(values, seen, batch.hidden & ~seen)


class Round:
    """Some holes of a table, given what is seen. Its rows are in the order of `links`."""

    def __init__(
        self, stage: LinkedStage, batch: Batch, links: Links, ruling: Ruling | None = None
    ) -> None:
        features = stage.features
        self.stage = stage
        self.batch = batch
        self.count = features.numbers
        self.context = Context(
            stage.full, features(batch.values), features.marks(batch.seen), links
        )
        self.marginals = stage.marginals(self.context, batch.hidden)
        if ruling:
            self.marginals = ruling.restricted(self.marginals, stage.numbers, batch.hidden)
        self.retie()

    def retie(self) -> None:
        """Takes up the copula's weights as they are now."""
        quantiles = self.marginals.quantiles.detach()
        spreads = F.pad(
            quantiles[..., MIDDLE + 1] - quantiles[..., MIDDLE - 1],
            (0, len(self.marginals.labels)),
            value=1,
        )
        self.carry, self.share = self.stage.copula.ties(
            self.context, self.stage.features.starts, spreads.clamp(min=1e-3)
        )

    def drawer(self) -> Callable[[Generator | None], Tensor]:
        """All that draws have in common is done once."""
        batch, marginals, copula, count = self.batch, self.marginals, self.stage.copula, self.count
        holes = batch.hidden[:, :count]
        path = copula.filter(self.carry[:, :count], self.share[:, :count], holes)
        limits = marginals.limits()
        chains = list(self._chains())
        numbers = self.stage.numbers

        def draw(generator: Generator | None) -> Tensor:
            values = batch.values.clone()
            if holes.any():
                surprises = copula.surprises(
                    torch.empty_like(path.spread).normal_(generator=generator)
                )
                drawn = numbers.at_scores(marginals.scores(path.noise(surprises), limits).T).T
                values[:, :count] = drawn.where(holes, values[:, :count])
            for column, chain in chains:
                uniform = chain.tie.new_empty(2, len(chain.tie)).uniform_(generator=generator)
                values[batch.hidden[:, column], column] = chain.draw(uniform).to(values)
            return values

        return draw

    @cached_property
    def intervals(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each number's own log probability, and the ends of the noise that would draw it."""
        start, width, stretch = self.stage.numbers.interval(self.batch.values[:, : self.count].T)
        density, low, high = self.marginals.intervals(start.T, width.T)
        return density + (stretch.T + 1e-300).log().float(), low, high

    def number_ties(self, in_row: bool = True) -> tuple[Tensor, Tensor]:
        """As `Copula.log_ratio`."""
        cells = (each[:, : self.count] for each in (self.carry, self.share, self.batch.hidden))
        return self.stage.copula.log_ratio(
            next(cells), next(cells), next(cells), *self.intervals[1:], in_row
        )

    def log_prob(self, in_row: bool = True) -> Tensor:
        """(n,): of each row's holes, given those of earlier rows."""
        total = self.carry.new_zeros(len(self.batch))
        if (holes := self.batch.hidden[:, : self.count]).any():
            total = total + (self.intervals[0].where(holes, 0) + self.number_ties(in_row)[0]).sum(1)
        for column, chain in self._chains():
            rows = self.batch.hidden[:, column].nonzero()[:, 0]
            total = total.index_add(0, rows, chain.log_prob(self.batch.values[rows, column].long()))
        return total

    def expectation(self) -> Tensor:
        """Means and labels' probabilities, laid out as `RowLikelihood.expectation` has them."""
        parts = []
        if self.count:
            limits = self.marginals.limits()
            nodes, weights = np.polynomial.hermite_e.hermegauss(NODES)
            scores = (
                self.marginals.scores(torch.full_like(limits[0], node).float(), limits)
                for node in nodes
            )
            values = (self.stage.numbers.at_scores(each.T).T for each in scores)
            parts.append(
                sum(
                    each * weight
                    for each, weight in zip(values, weights / weights.sum(), strict=True)
                )
            )
        families = self.stage.likelihood.families[bool(self.count) :]
        sizes = [family.size for family in families for _ in range(family.columns)]
        for column, (chances, size) in enumerate(
            zip(self.marginals.labels, sizes, strict=True), self.count
        ):
            given = F.one_hot(self.batch.values[:, column].long(), size).double()
            padded = F.pad(chances.exp().double(), (0, size - chances.shape[1]))
            parts.append(padded.where(self.batch.hidden[:, column, None], given))
        return torch.cat(cast(list[Tensor], parts), 1)

    def _chains(self) -> Iterator[tuple[int, LabelChain]]:
        for column, chances in enumerate(self.marginals.labels, self.count):
            if (holes := self.batch.hidden[:, column]).any():
                # Without an order, a group's earlier hole says as much as its effect is unknown.
                carry = self.carry[:, column] * self.share[:, column].where(holes, 1)
                yield column, LabelChain(chances[holes].exp(), carry, holes)


@dataclass(frozen=True)
class LinkedSampler(TableSampler):
    """Values are the whole table, or several copies of it, one after another."""

    links: Links = field(kw_only=True)
    shared: Shared = field(kw_only=True)

    @property
    def items_together(self) -> int:
        return max(1, self.rows)

    def check_size(self, values: Tensor, one_latent: bool = False) -> None:
        if one_latent:
            raise InputError(NO_ROW_LATENT)

    def draw(
        self,
        values: Tensor,
        holes: Tensor,
        count: int,
        generator: Generator | None,
        latents: Tensor | None = None,
    ) -> Tensor:
        first = int(torch.randint(len(self.members), (), generator=generator, device=self.device))
        return torch.stack([values, *self._draws(values, holes, first, [generator] * count)])[1:]

    def seeded_draws(
        self, values: Tensor, holes: Tensor, count: int, seed: int | None
    ) -> Iterator[Tensor]:
        seed = some_seed(seed)
        seeds = (part_seed(seed, draw, 0) for draw in range(count))
        return self._draws(
            values, holes, seed, [private_generator(each, device=self.device) for each in seeds]
        )

    def _draws(
        self, values: Tensor, holes: Tensor, first: int, generators: Sequence[Generator | None]
    ) -> Iterator[Tensor]:
        cells = self.encode(values, holes)
        links = self._links(len(values))
        start, first_ruling = self._ruled(cells.batch[cells.needed], links, scored=False)
        rounds = list(self._rounds(start, links, first_ruling))
        # The first round sees the same in every draw.
        openings: dict[int, Callable[[Generator | None], Tensor]] = {}
        for draw, generator in enumerate(generators):
            stage = cast(LinkedStage, member_of_draw(self.members, first, draw).stage)
            batch, ruling = start, first_ruling and first_ruling.copy()
            for number, wanted in enumerate(rounds):
                if not (wanted := wanted & batch.hidden).any():
                    continue
                drawer = None if number else openings.get(id(stage))
                drawer = (
                    drawer
                    or Round(stage, Batch(batch.values, batch.seen, wanted), links, ruling).drawer()
                )
                openings.setdefault(id(stage), drawer)
                batch = self._after(batch, drawer(generator), wanted, links, ruling)
            yield cells.decode(self._mended(batch, first_ruling)[None])[0]

    def _ruled(self, batch: Batch, links: Links, scored: bool) -> tuple[Batch, Ruling | None]:
        """With what groups share, and what rules determine, as seen."""
        spread = self._spread(batch, links)
        if not (self.book and len(batch)):
            return spread, None
        order = links.rows.cpu().numpy()
        known = replace(self._known(spread), limits=self._known(spread)[order].limits)
        truth = as_numpy(batch.values.where(batch.known, torch.nan)) if scored else None
        censored = torch.zeros(batch.seen.shape, dtype=torch.bool)
        for name, limits in known.limits.items():
            if (place := self.book.variables[name].place) is not None:
                censored[:, place] = torch.from_numpy(~np.isnan(limits[0]))
        regions = self.book.regions(known, truth)
        ruling = Ruling(regions, self.schema.rules, links, dict(self.shared), censored)
        return with_computed(spread, ruling.computed(spread), False), ruling

    def _after(
        self,
        batch: Batch,
        values: Tensor,
        filled: Tensor,
        links: Links,
        ruling: Ruling | None,
        chances: Any = (),
    ) -> Batch:
        """Once those cells have these values."""
        if ruling:
            kept = ruling.fixed(values.detach(), filled, chances)
            values = kept + (values - values.detach())
        batch = self._spread(Batch(values, batch.seen | filled, batch.hidden & ~filled), links)
        return with_computed(batch, ruling.computed(batch), False) if ruling else batch

    def _mended(self, batch: Batch, ruling: Ruling | None) -> Tensor:
        if not ruling:
            return batch.values
        return torch.from_numpy(ruling.regions.nearest(as_numpy(batch.values), {})).to(batch.values)

    def _with_context(self, batch: Batch, scored: bool) -> Batch:
        return batch

    def _expectation(self, batch: Batch) -> Tensor:
        links = self._links(len(batch))
        return self._expected(*self._ruled(batch, links, scored=False), links)

    def _expected(self, batch: Batch, ruling: Ruling | None, links: Links) -> Tensor:
        stages = cast(list[LinkedStage], [member.stage for member in self.members])
        total = sum(Round(stage, batch, links, ruling).expectation() for stage in stages)
        return cast(Tensor, total) / len(stages)

    def mean(self, values: Tensor, holes: Tensor, latents: Tensor | None = None) -> Tensor:
        cells = self.encode(values, holes)
        links = self._links(len(values))
        batch, first_ruling = self._ruled(cells.batch[cells.needed], links, scored=False)
        if batch.hidden.any():
            ruling = first_ruling and first_ruling.copy()
            expected = self._expected(batch, ruling, links)
            guesses = self._likelihood.best_guess(expected)
            chances = self._likelihood.level_chances(expected)
            for wanted in list(self._rounds(batch, links, ruling)):
                wanted = wanted & batch.hidden
                batch = self._after(
                    batch, guesses.where(wanted, batch.values), wanted, links, ruling, chances
                )
        return cells.decode(self._mended(batch, first_ruling)[None])[0]

    def _log_likelihood(self, batch: Batch, *sampling: object) -> Tensor:
        """It needs no particles. The rows' terms add up to the log probability of all the holes.

        With nothing seen, each row is instead scored given nearly all the others.
        """
        links = self._links(len(batch))
        if batch.seen.any() or self.rows < 2:
            return self._joint(batch, links)
        folds = torch.arange(len(batch), device=self.device)[:, None] % min(FOLDS, self.rows)
        known = Batch(batch.values, batch.hidden, batch.seen)
        return cast(
            Tensor, sum(self._joint(known.hide(folds == fold), links) for fold in folds.unique())
        )

    def _joint(self, batch: Batch, links: Links) -> Tensor:
        possible = self._likelihood.possible(batch.values.detach())
        current, ruling = self._ruled(batch, links, scored=True)
        possible |= current.seen & ~batch.seen  # a rule may compute what no draw would be
        terms = batch.values.new_zeros((len(self.members), len(batch)))
        for wanted in list(self._rounds(current, links, ruling)):
            wanted = wanted & current.hidden
            values = batch.values.where(wanted, current.values)
            scored = Batch(values, current.seen, wanted & possible)
            terms = terms + torch.stack(
                [
                    Round(cast(LinkedStage, each.stage), scored, links, ruling).log_prob()
                    for each in self.members
                ]
            )
            current = self._after(current, values, wanted, links, ruling)
        # One member draws the whole table, so each row's term mixes them by how they did so far.
        so_far = log_mean_exp(terms.unflatten(1, (-1, self.items_together)).cumsum(2))
        total = so_far.diff(prepend=so_far[:, :1] * 0).flatten().float()
        wrong = ~possible | ((current.values - batch.values).abs() > 3e-7 * batch.values.abs())
        return total.masked_fill((wrong & batch.hidden).any(1), -torch.inf)

    def _rounds(self, batch: Batch, links: Links, ruling: Ruling | None) -> Iterator[Tensor]:
        numbers = self._likelihood.structure.features.numbers
        columns = torch.arange(batch.hidden.shape[1], device=self.device)
        rounds = (columns - numbers) % LABEL_ROUNDS
        rounds[:numbers] = LABEL_ROUNDS + self._number_rounds
        rounds[[column for column, _ in self.shared]] -= LABEL_ROUNDS + self.members[0].rounds
        wanted = self._once_for_each_group(batch.hidden, links)
        free = wanted.clone()
        free[:, list(self.book.homes)] = False
        numbered = rounds[free.any(0)].unique()
        yield from (free & (rounds == number) for number in numbered[numbered < 0])
        yield from ruling.rounds(wanted, batch.seen) if ruling else ()
        yield from (free & (rounds == number) for number in numbered[numbered >= 0])

    @cached_property
    def _number_rounds(self) -> Tensor:
        """Columns that are much alike go in different rounds, where the network ties them."""
        stage = cast(LinkedStage, self.members[0].stage)
        root = F.normalize(stage.full.gaussian.root[: stage.features.numbers])
        likeness = (root @ root.T).abs()
        rounds = torch.zeros(len(root), dtype=torch.long, device=root.device)
        for column in range(1, len(root)):
            closest = likeness.new_zeros(self.members[0].rounds)
            rounds[column] = closest.scatter_reduce_(
                0, rounds[:column], likeness[column, :column], "amax"
            ).argmin()
        return rounds

    def _once_for_each_group(self, hidden: Tensor, links: Links) -> Tensor:
        wanted = hidden.clone()
        for column, level in self.shared:
            wanted[:, column] &= links.nearest(hidden[:, column, None], level)[0][:, 0] < 0
        return wanted

    def _spread(self, batch: Batch, links: Links) -> Batch:
        return spread_over_groups(batch, links, self.shared) if self.shared else batch

    def _needed(self, batch: Batch) -> Tensor:
        return self._links(len(batch)).rows

    def _links(self, rows: int) -> Links:
        return self.links.repeated(rows // self.items_together).to(self.device)
