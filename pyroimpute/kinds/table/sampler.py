"""A table's distribution over events: rows of numbers, with labels as their codes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Generator, Tensor

from pyroimpute.batch import Batch
from pyroimpute.errors import InputError, some_of
from pyroimpute.kinds.table.chain import RowContext
from pyroimpute.kinds.table.column import Column
from pyroimpute.kinds.table.column_set import ColumnSet
from pyroimpute.kinds.table.data import TableData
from pyroimpute.kinds.table.donors import NEARBY_ROWS, donors_of
from pyroimpute.kinds.table.gaussian import by_cost
from pyroimpute.kinds.table.likelihood import RowLikelihood
from pyroimpute.kinds.table.networks import RowDecoder
from pyroimpute.kinds.table.rules.rulebook import Known, Rulebook
from pyroimpute.randomness import part_seed, private_generator, some_seed
from pyroimpute.sampling import inference
from pyroimpute.sampling.inference import Member
from pyroimpute.sampling.sampler import Cells, Domain, Sampler, member_of_draw

Drawer = Callable[[Member, Generator | None], Tensor]  # gives one completion


@dataclass(frozen=True)
class TableSampler(Sampler):
    schema: ColumnSet
    donors: bool = True  # other rows at hand may lend their values, where the model found that apt
    rows: int = 0  # of the table, if the events may be several copies of it, one after another
    book: Rulebook = field(kw_only=True)
    limits: Mapping[str, np.ndarray] = field(kw_only=True)  # of the table's rows, as in `Known`
    fill_all: bool = field(kw_only=True)  # cells that do not apply are not left as NaN

    @classmethod
    def of(cls, members: Sequence[Member], data: TableData, donors: bool, **others: Any) -> Self:
        schema = data.schema
        book = schema.rulebook_with(data.censored) if data.censored else schema.rulebook
        rules: dict[str, Any] = {"book": book, "limits": data.limits(), "fill_all": data.fill_all}
        return cls(members, schema, donors, len(data.values), **rules, **others)

    @property
    def items_together(self) -> int:
        if self.limits:
            return self.rows
        return min(self.rows or NEARBY_ROWS, NEARBY_ROWS) if self._uses_donors else 1

    @property
    def _uses_donors(self) -> bool:
        weights = cast(RowDecoder, self.members[0].stage.decoder).donors
        return bool(self.donors and weights and weights.used.any())

    def encode(self, values: Tensor, holes: Tensor) -> Cells:
        given = values.to(self.device)
        unused = holes.to(self.device) | self._strange(given)
        rows = self.schema.as_modelled(given.masked_fill(unused, torch.nan))
        batch = self._with_context(Batch.to_fill(rows), scored=False)
        needed = self._needed(batch)

        def decode(inferred: Tensor) -> Tensor:
            if batch.context and batch.context.regions and inferred.numel():
                # A draw has seldom met a dead end, unless its rules form a loop.
                regions = batch.context.regions[needed.repeat(len(inferred)).cpu().numpy()]
                mended = regions.nearest(as_numpy(inferred.flatten(0, 1)), {})
                inferred = torch.from_numpy(mended).to(inferred).view_as(inferred)
            whole = batch.values.repeat(len(inferred), 1, 1).index_copy_(1, needed, inferred)
            if self.book.skips and not self.fill_all:
                skipped = torch.from_numpy(self.book.skipped(as_numpy(whole)))
                whole = whole.masked_fill(skipped.to(whole.device), torch.nan)
            return self._events(whole, self._constants).to(values).where(holes, values)

        return Cells(batch, decode, needed)

    def seeded_draws(
        self, values: Tensor, holes: Tensor, count: int, seed: int | None
    ) -> Iterator[Tensor]:
        """Each has a seed of its own, so a file's draws are the same. They share their donors."""
        drawer = self._drawer(values, holes)
        seed = some_seed(seed)
        for draw in range(count):
            generator = private_generator(part_seed(seed, draw, 0), device=self.device)
            yield drawer(member_of_draw(self.members, seed, draw), generator)

    def _drawer(self, values: Tensor, holes: Tensor) -> Drawer:
        cells = self.encode(values, holes)
        return lambda member, generator: cells.draw([member], 1, generator)[0]

    def mean(self, values: Tensor, holes: Tensor, latents: Tensor | None = None) -> Tensor:
        """Means need not keep a rule, so each is moved to the nearest value that does."""
        cells = self.encode(values, holes)
        batch = cells.batch[cells.needed]
        if not (self.book and len(batch)):
            return cells.mean(self.members, latents)
        fixed = None if latents is None else latents[cells.needed]
        expected = inference.expectation(self.members, batch, fixed)
        guesses = self._likelihood.best_guess(expected).where(batch.hidden, batch.values)
        kept = batch.context.regions.nearest(
            as_numpy(guesses), self._likelihood.level_chances(expected)
        )
        return cells.decode(torch.from_numpy(kept).to(guesses)[None])[0]

    def label_probabilities(self, values: Tensor, holes: Tensor, filled: Tensor) -> Tensor:
        """The probability of each label in `filled`, given the row's seen cells. 1 elsewhere."""
        batch, _, rows = self.encode(values, holes)
        chances = torch.ones_like(batch.values)
        if batch.hidden.any():
            expected = self._expectation(batch[rows])
            labels = self.schema.as_modelled(filled.to(batch.values))[rows].nan_to_num()
            chances[rows] = self._likelihood.label_probabilities(expected, labels)
        return self._events(chances.where(batch.hidden, 1), 1).to(values).where(holes, 1)

    def log_prob(
        self,
        values: Tensor,
        holes: Tensor,
        particles: int,
        generator: Generator | None,
        latents: Tensor | None = None,
        shared: bool = False,
    ) -> Tensor:
        values = values.to(self.device)
        holes = holes.to(self.device)
        strange = self._strange(values)
        legal = values.masked_fill(strange, torch.nan)
        rest = self.schema.as_modelled(legal.masked_fill(holes, torch.nan))
        whole = rest.where(~rest.isnan(), self.schema.as_modelled(legal))
        batch = self._with_context(
            Batch.with_unknown(whole, whole.isnan()).hide(rest.isnan()), scored=True
        )
        rows = self._needed(batch)
        fixed = None if latents is None else latents[rows]
        scores = self._log_likelihood(batch[rows], particles, generator, fixed, shared)
        # A constant cannot have another value, nor a copy differ from its source.
        expected = self._events(whole.detach(), self._constants)
        strange = strange | ((values - expected).abs() > 3e-7 * expected.abs())
        total = scores.new_zeros(len(values)).index_copy(0, rows, scores)
        impossible = (strange & holes).any(1)
        if batch.context and batch.context.regions:
            impossible |= ~torch.from_numpy(batch.context.regions.keeps(as_numpy(whole))).to(holes)
        return total.masked_fill(impossible, -torch.inf)

    def domain(self, values: Tensor, holes: Tensor) -> Domain:
        columns = zip(self.schema.filled, self.schema.origins, holes.any(0).tolist(), strict=True)
        sources = {column.source for column in self.schema.filled}
        stuck = [
            each.name
            for each, origin, holed in columns
            if holed and (_takes_few(each) or each.name in sources or origin in self.book.homes)
        ]
        if stuck:
            raise InputError(
                f"Gradients cannot move the holes of {some_of(stuck)}, which hold labels, flags, "
                "spikes or copies, or are censored or under a rule. Fill those cells first, or use "
                "importance sampling."
            )
        limits = [
            (*scale.bounds, scale.step * scale.is_discrete, scale.origin)
            if scale
            else (-torch.inf, torch.inf, 0, 0)
            for scale in (column.scale for column in self.schema.filled)
        ]
        return Domain(*values.new_tensor(limits).T)

    def spreads(self, values: Tensor) -> Tensor:
        return super().spreads(values).masked_fill(self._levels.to(values.device) > 0, 0)

    def _needed(self, batch: Batch) -> Tensor:
        return by_cost(batch.seen, batch.hidden)

    def _expectation(self, batch: Batch) -> Tensor:
        return inference.expectation(self.members, batch)

    def _log_likelihood(self, batch: Batch, *sampling: Any) -> Tensor:
        return inference.log_likelihood(self.members, batch, *sampling)

    @property
    def _likelihood(self) -> RowLikelihood:
        return cast(RowLikelihood, self.members[0].stage.likelihood)

    @cached_property
    def _levels(self) -> Tensor:
        return torch.tensor([len(each.levels) for each in self.schema.filled], device=self.device)

    @cached_property
    def _constants(self) -> Tensor:
        constants = [column.constant for column in self.schema.filled]
        return torch.tensor(constants, dtype=torch.float64, device=self.device)

    def _events(self, rows: Tensor, constants: Tensor | float) -> Tensor:
        origins = [-1 if origin is None else origin for origin in self.schema.origins]
        places = torch.tensor(origins, device=rows.device)
        return (
            rows[..., places].where(places >= 0, constants) if -1 in origins else rows[..., places]
        )

    def _strange(self, values: Tensor) -> Tensor:
        """Labels that do not exist. One is impossible in a hole, and is not used elsewhere."""
        strange = values.isinf()
        labels = self._levels.nonzero()[:, 0]
        codes = values[:, labels]
        strange[:, labels] = (codes.frac() > 0) | (codes < 0) | (codes >= self._levels[labels])
        return strange

    def _known(self, batch: Batch) -> Known:
        rows = np.arange(len(batch)) % max(1, self.rows)
        limits = {name: each[:, rows] for name, each in self.limits.items()}
        return Known(as_numpy(batch.values.where(batch.seen, torch.nan)), limits)

    def _with_context(self, batch: Batch, scored: bool) -> Batch:
        """With its donors and its regions, and with the cells that those determine as seen."""
        regions = donors = None
        if self.book and len(batch):
            known = self._known(batch)
            truth = as_numpy(batch.values.where(batch.known, torch.nan)) if scored else None
            regions = self.book.regions(known, truth)
            batch = with_computed(batch, regions.computed(known.values), scored)
        if self._uses_donors and self.rows != 1 and batch.seen.any():
            copied = self.rows and len(batch) % self.rows == 0
            table = batch[: self.rows] if copied else batch
            donors = donors_of(table)[torch.arange(len(batch), device=self.device) % len(table)]
        return replace(batch, context=RowContext(donors, regions)) if donors or regions else batch


def as_numpy(values: Tensor) -> np.ndarray:
    return values.detach().cpu().double().numpy()


def with_computed(batch: Batch, computed: np.ndarray, scored: bool) -> Batch:
    """The cells that have a `computed` value become seen. One that is `scored` keeps its own."""
    values = torch.from_numpy(computed).to(batch.values)
    new = ~values.isnan() & ~batch.seen
    taken = new & ~batch.hidden if scored else new
    return Batch(values.where(taken, batch.values), batch.seen | new, batch.hidden & ~new)


def _takes_few(column: Column) -> bool:
    if column.role != "modelled" or not (scale := column.scale):
        return True
    return scale.is_closed or bool(scale.atoms and not scale.step)
