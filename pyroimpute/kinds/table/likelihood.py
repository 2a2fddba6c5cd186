"""The distribution of a row's hidden cells, given the decoder's output."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from pyroimpute.batch import Batch
from pyroimpute.kinds.table.chain import Chain, RowStructure
from pyroimpute.kinds.table.column_set import ColumnSet
from pyroimpute.kinds.table.donors import Donors, DonorWeights, Trial, offers
from pyroimpute.kinds.table.families import Family, Labels, Numbers
from pyroimpute.kinds.table.features import ALL, Columns, family_of
from pyroimpute.kinds.table.rules.restricted import RestrictedNumbers
from pyroimpute.kinds.table.rules.walk import Walk
from pyroimpute.likelihoods import Likelihood, choose


class Step(NamedTuple):
    """The networks' distribution, mixed with donors', for the wanted cells of some like columns.

    Each column's cells are padded to one number, k.
    """

    family: Family | RestrictedNumbers
    own: Columns  # among the family's
    columns: Tensor  # among the row's
    rows: Tensor  # (columns, k)
    real: Tensor  # False in the padding
    parameters: Tensor  # (size, columns, k)
    copies: Tensor | None = None  # (columns, k, donors): the values that donors offer
    shares: Tensor | None = None  # (columns, k, 1 + donors): logs, of the networks' and then theirs

    def log_prob(self, values: Tensor) -> Tensor:
        own = self.family.log_prob(self.parameters, values, self.own)
        if self.copies is None or self.shares is None:
            return own
        copied = (-self.family.units[self.own, None].log().float()).where(
            self.matches(values), -1e4
        )
        terms = torch.cat([own.clamp(min=-1e30)[..., None], copied], -1) + self.shares
        return terms.logsumexp(-1).where(own.isfinite(), own)

    def draw(self, uniform: Tensor) -> Tensor:
        """`uniform` has three numbers for each cell, (3, columns, k)."""
        own = self.family.draw(self.parameters, uniform, self.own)
        if self.copies is None or self.shares is None:
            return own
        source = choose(self.shares, -1, uniform[2])
        return torch.cat([own[..., None], self.copies], -1).gather(-1, source[..., None])[..., 0]

    def expectation(self) -> Tensor:
        own = self.family.expectation(self.parameters, self.own)
        if self.copies is None or self.shares is None:
            return own
        shares = self.shares.double().softmax(-1)
        return own * shares[..., 0] + (self.family.expected(self.copies) * shares[..., 1:]).sum(-1)

    def matches(self, values: Tensor) -> Tensor:
        return (cast(Tensor, self.copies) - values[..., None]).abs() < self.family.units[
            self.own, None
        ] / 2

    def chances(self, values: Tensor) -> Tensor:
        """The networks' log probability of values (columns, k, any number). A NaN has none."""
        parameters = self.parameters.repeat_interleave(values.shape[-1], -1)
        found = self.family.log_prob(parameters, values.nan_to_num().flatten(1), self.own)
        found = found + self.family.units[self.own].log().float()
        return found.view(values.shape).masked_fill(values.isnan(), -torch.inf)

    def restricted(self, walk: Walk) -> "Step":
        """One column's, to what the rules allow."""
        allowed = walk.allowed(int(self.columns), self.rows[0])
        family, parameters = self.family, self.parameters
        if isinstance(family, Labels):
            levels = torch.arange(family.size, device=parameters.device).expand(
                len(allowed.low), -1
            )
            weights = allowed.weight_of(levels.double())
            weights = weights.where(
                allowed.forced.isnan()[:, None], -1e4 * (levels != allowed.forced[:, None])
            )
            logits = (parameters + family.prior[:, self.own]).log_softmax(0)
            parameters = parameters + weights.T[:, None].clamp(min=-1e4)
            log_mass = (logits[:, 0] + weights.T).logsumexp(0)
        else:
            family = RestrictedNumbers(cast(Numbers, family), parameters, self.own, allowed)
            log_mass = family.log_mass.float()
            walk.log_mass.index_add_(
                0, self.rows[0].cpu() % len(walk.log_mass), log_mass.detach().cpu()
            )
        step = self._replace(family=family, parameters=parameters)
        if self.copies is None or self.shares is None:
            return step
        offered = allowed.weight_of(self.copies[0]).where(allowed.forced.isnan()[:, None], -1e9)
        kept = torch.cat([log_mass[:, None].clamp(min=-50), offered.clamp(min=-1e9)], 1)
        return step._replace(shares=(self.shares + kept).log_softmax(-1))

    def put(self, table: Tensor, values: Tensor) -> Tensor:
        """Adds the values to a table (rows, all columns)."""
        at = self.rows * table.shape[1] + self.columns[:, None]
        return table.put_(at, values.where(self.real, 0), accumulate=True)


class RowOutput(NamedTuple):
    shape: torch.Size  # of the latents, less their last axis
    parts: Sequence[Tensor]  # for each family, (latents, columns * size)
    chain: Chain | None  # without one, cells are independent
    donor_weights: DonorWeights | None = None


class RowLikelihood(Likelihood):
    """Rows hold numbers first, and then labels by their number of levels."""

    continuous = False
    flow_share = 0.25

    def __init__(self, schema: ColumnSet, components: int, blocks: Sequence[int]) -> None:
        super().__init__()
        scales = schema.scales
        self.label_counts = counts = schema.label_counts
        alike = groupby(counts, lambda own: family_of(len(own)))
        numbers = [Numbers(scales, components)] if scales else []
        self.parts = nn.ModuleList([*numbers, *(Labels(list(group)) for _, group in alike)])
        self.families = cast(list[Family], list(self.parts))
        self.columns = [family.columns for family in self.families]
        self.starts = list(accumulate(self.columns, initial=0))
        self.structure = RowStructure(schema, blocks)
        self.choices = 3 * self.starts[-1]
        self.cost = 1 + self.structure.slots.shape[1] // 16

    def distribution(self, output: RowOutput) -> "_Row":
        return _Row(self, output, None)

    def possible(self, values: Tensor) -> Tensor:
        """Whether each cell of (n, columns) holds a value that could be drawn."""
        parts = values.T.split(self.columns)
        return torch.cat(
            [each.possible(part) for each, part in zip(self.families, parts, strict=True)]
        ).T

    def log_prob(self, output: RowOutput, wanted: Tensor, values: Tensor) -> Tensor:
        """Each wanted cell's, given those before it in the chain."""
        total = wanted.new_zeros((output.shape.numel(), wanted.shape[-1]), dtype=torch.float32)
        if chain := output.chain:
            chain.start(None)
            chain.follow()
        if chain and chain.walk:  # ruled cells must go one at a time
            ruled = torch.zeros_like(wanted)
            ruled[:, list(chain.walk.columns)] = True
            for step in self._in_order(output, wanted & ruled):
                own = values[step.rows % len(values), step.columns[:, None]]
                total = step.put(total, step.log_prob(own))
                chain.walk.fix(int(step.columns), step.rows[0], own[0])
            wanted = wanted & ~ruled
        wanted = wanted.expand(*output.shape, -1).flatten(0, -2)
        for index in range(len(self.families)):
            if cells := self._step(output, wanted, index, ALL):
                own = values[cells.rows % len(values), cells.columns[:, None]]
                total = cells.put(total, cells.log_prob(own))
        return total.view(*output.shape, -1)

    def draw(self, output: RowOutput, wanted: Tensor, generator: Generator | None) -> Tensor:
        drawn = self._blank(output, wanted)
        for cells in self._in_order(output, wanted):
            uniform = cells.parameters.new_empty((3, *cells.rows.shape)).uniform_(
                generator=generator
            )
            self._advance(output, cells, uniform, drawn)
        return drawn.view(*output.shape, -1)

    def expectation(self, output: RowOutput, wanted: Tensor, choices: Tensor) -> Tensor:
        """Each cell's, given the cells drawn before it by each latent's `choices`."""
        sizes = [family.columns * family.width for family in self.families]
        starts = dict(zip(self.families, accumulate(sizes, initial=0), strict=False))
        means = wanted.new_zeros((output.shape.numel(), sum(sizes)), dtype=torch.float64)
        choices = choices.view(len(choices), 3, -1)
        drawn = self._blank(output, wanted)
        for cells in self._in_order(output, wanted):
            family = self.families[self._family_of(int(cells.columns[0]))]
            found = cells.expectation().where(cells.real, 0)
            at = (
                cells.rows * means.shape[1]
                + starts[family]
                + cast(Tensor, cells.own)[:, None] * family.width
            )
            at = at + torch.arange(family.width, device=at.device)[:, None, None]
            means.put_(at, found, accumulate=True)
            uniform = choices[cells.rows // len(wanted), :, cells.columns[:, None]]
            self._advance(output, cells, uniform.movedim(-1, 0), drawn)
        return means.view(*output.shape, -1)

    def best_guess(self, expectation: Tensor) -> Tensor:
        """The legal value nearest to each mean, and each likeliest label."""
        guesses = []
        for family, part in self._by_family(expectation):
            if isinstance(family, Numbers):
                means = part[..., 0].T
                among_few = family.at_scores(self.structure.features.scores(means))
                guesses.append(family.nearest(means).where(~family.closed, among_few).T)
            else:
                guesses.append(part.argmax(-1).to(part))
        return torch.cat(guesses, 1)

    def label_probabilities(self, expectation: Tensor, values: Tensor) -> Tensor:
        """Of the labels in rows of `values`. A number gets 1."""
        parts = zip(self._by_family(expectation), values.split(self.columns, 1), strict=True)
        chances = [
            torch.ones_like(own)
            if isinstance(family, Numbers)
            else part.gather(2, own.long()[..., None])[..., 0]
            for (family, part), own in parts
        ]
        return torch.cat(chances, 1)

    def level_chances(self, expectation: Tensor) -> dict[int, np.ndarray]:
        """By each label's column, (n, its family's levels)."""
        return {
            start + own: part[:, own].cpu().numpy()
            for start, (family, part) in zip(
                self.starts, self._by_family(expectation), strict=False
            )
            if isinstance(family, Labels)
            for own in range(family.columns)
        }

    def _by_family(self, expectation: Tensor) -> Iterator[tuple[Family, Tensor]]:
        parts = expectation.split([each.columns * each.width for each in self.families], -1)
        for family, part in zip(self.families, parts, strict=True):
            yield family, part.unflatten(-1, (family.columns, -1))

    def donor_trials(self, output: RowOutput, batch: Batch) -> Iterator[tuple[int, Trial]]:
        """For each column, what donors offered its hidden cells, and how the networks did."""
        chain = cast(Chain, output.chain)
        chain.follow()
        for cells in self._in_order(output._replace(donor_weights=None), batch.hidden):
            truth = batch.values[cells.rows, cells.columns[:, None]]
            known = chain.known(cells.columns, cells.rows)
            offered = offers(cast(Donors, chain.donors), cells.rows, cells.columns, known)
            trials = Trial(
                likeness=offered.likeness,
                chances=cells.chances(offered.values),
                right=cells._replace(copies=offered.values).matches(truth),
                own=cells.chances(truth[..., None])[..., 0],
            )
            for place, column in enumerate(cells.columns.tolist()):
                yield column, Trial(*(each[place, cells.real[place]] for each in trials))

    def _blank(self, output: RowOutput, wanted: Tensor) -> Tensor:
        drawn = wanted.new_zeros((output.shape.numel(), wanted.shape[1]), dtype=torch.float64)
        if output.chain:
            output.chain.start(drawn)
        return drawn

    def _advance(self, output: RowOutput, cells: Step, uniform: Tensor, drawn: Tensor) -> None:
        cells.put(drawn, values := cells.draw(uniform))
        if chain := output.chain:
            chain.advance(cells.columns, cells.rows, cells.real, values)
            if chain.walk and (column := int(cells.columns[0])) in chain.walk.columns:
                chain.walk.fix(column, cells.rows[0], values[0])

    def _in_order(self, output: RowOutput, wanted: Tensor) -> Iterator[Step]:
        """Each step's cells must be drawn before the next is asked for."""
        needed = wanted.any(0).cpu().numpy()
        wanted = wanted.expand(*output.shape, -1).flatten(0, -2)
        walk = output.chain.walk if output.chain else None
        ruled = np.isin(np.arange(len(needed)), list(walk.columns) if walk else [])

        def step(columns: np.ndarray) -> Step:
            index = self._family_of(columns[0])
            own = torch.from_numpy(columns - self.starts[index]).to(wanted.device)
            return cast(Step, self._step(output, wanted, index, own))

        for columns in self.structure.order:
            if len(free := columns[needed[columns] & ~ruled[columns]]):
                yield step(free)
            for column in columns[needed[columns] & ruled[columns], None]:
                yield step(column).restricted(cast(Walk, walk))

    def _family_of(self, column: int) -> int:
        return sum(start <= column for start in self.starts) - 1

    def _step(self, output: RowOutput, wanted: Tensor, index: int, own: Columns) -> Step | None:
        family = self.families[index]
        chain = output.chain
        local = torch.arange(family.columns, device=wanted.device)[own]
        columns = local + self.starts[index]
        rows, real = _marked_rows(wanted[:, columns], chain.ensemble_size if chain else 1)
        if not rows.numel():
            return None
        parameters = rows.new_zeros((), dtype=torch.float32)
        if output.parts:
            part = output.parts[index].view(-1, family.size)
            parameters = F.embedding(rows * family.columns + local[:, None], part)
        if chain:
            parameters = chain.parameters(index, own, columns, rows, parameters)
        if chain and chain.chained and isinstance(family, Labels):
            shares = self.structure.features.level_shares(chain.means, columns, rows, family.size)
            parameters = parameters + family.log_odds(shares, own)
        rows, real = (each.transpose(0, 1).flatten(1) for each in (rows, real))
        parameters = parameters.permute(3, 1, 0, 2).flatten(2).contiguous()
        cells = Step(family, own, columns, rows, real, parameters)
        weights = output.donor_weights
        if not (chain and weights and chain.donors and weights.used[columns].any()):
            return cells
        offered = offers(chain.donors, rows % len(chain.batch), columns, chain.known(columns, rows))
        shares = weights(columns, offered, cells.chances(offered.values))
        return cells._replace(copies=offered.values.nan_to_num(), shares=shares)


def _marked_rows(marks: Tensor, ensemble_size: int) -> tuple[Tensor, Tensor]:
    """(members, columns, k): the marked rows of each, padded with row 0, and which are real."""
    if ensemble_size == marks.shape[1] == 1:
        rows = marks[:, 0].nonzero().view(1, 1, -1)
        return rows, torch.ones_like(rows, dtype=torch.bool)
    marks = marks.view(ensemble_size, -1, marks.shape[1]).mT
    places = marks.cumsum(-1)
    counts = places[..., -1:]
    most = int(counts.max())
    numbers = torch.arange(marks.shape[0] * marks.shape[2], device=marks.device)
    rows = places.new_zeros((*marks.shape[:2], most + 1))
    rows.scatter_(2, places * marks, numbers.view(ensemble_size, 1, -1).expand_as(places))
    return rows[..., 1:], torch.arange(most, device=marks.device) < counts


class _Row(TorchDistribution):
    """A row's cells, whose mask saves the work that it discards."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real

    def __init__(self, likelihood: RowLikelihood, output: RowOutput, scored: Tensor | None) -> None:
        super().__init__(torch.Size([*output.shape, sum(likelihood.columns)]), validate_args=False)
        self.likelihood = likelihood
        self.output = output
        self.scored = scored

    def mask(self, mask: Tensor) -> "_Row":
        return _Row(self.likelihood, self.output, mask)

    def log_prob(self, value: Tensor) -> Tensor:
        scored = torch.ones_like(value, dtype=torch.bool) if self.scored is None else self.scored
        return self.likelihood.log_prob(self.output, scored, value)
