"""A table's distribution over events: rows of numbers, with labels as their codes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import torch
from torch import Generator, Tensor

from pyroimpute.batch import Batch
from pyroimpute.errors import InputError, some_of
from pyroimpute.kinds.table.column import Column
from pyroimpute.kinds.table.data import ColumnSet
from pyroimpute.kinds.table.donors import NEARBY_ROWS, donors_of
from pyroimpute.kinds.table.gaussian import by_cost
from pyroimpute.kinds.table.likelihood import RowLikelihood
from pyroimpute.kinds.table.networks import RowDecoder
from pyroimpute.randomness import part_seed, private_generator, some_seed
from pyroimpute.sampling import inference
from pyroimpute.sampling.sampler import Cells, Domain, Sampler, member_of_draw


@dataclass(frozen=True)
class TableSampler(Sampler):
    schema: ColumnSet
    donors: bool = True  # other rows at hand may lend their values, where the model found that apt
    rows: int = 0  # of the table, if the events may be several copies of it, one after another

    @property
    def items_together(self) -> int:
        weights = cast(RowDecoder, self.members[0].stage.decoder).donors
        if self.donors and weights and weights.used.any():
            return min(self.rows or NEARBY_ROWS, NEARBY_ROWS)
        return 1

    def encode(self, values: Tensor, holes: Tensor) -> Cells:
        given = values.masked_fill(holes, torch.nan).to(self.device)
        rows = self.schema.as_modelled(given.masked_fill(self._strange(given), torch.nan))
        batch = self._with_donors(Batch.to_fill(rows))
        needed = self._needed(batch)

        def decode(inferred: Tensor) -> Tensor:
            whole = batch.values.repeat(len(inferred), 1, 1).index_copy(1, needed, inferred)
            return self._events(whole, self._constants).to(values).where(holes, values)

        return Cells(batch, decode, needed)

    def seeded_draws(
        self, values: Tensor, holes: Tensor, count: int, seed: int | None
    ) -> Iterator[Tensor]:
        """Each has a seed of its own, so a file's draws are the same. They share their donors."""
        cells = self.encode(values, holes)
        seed = some_seed(seed)
        for draw in range(count):
            generator = private_generator(part_seed(seed, draw, 0), device=self.device)
            yield cells.draw([member_of_draw(self.members, seed, draw)], 1, generator)[0]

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
        batch = self._with_donors(Batch.with_unknown(whole, whole.isnan()).hide(rest.isnan()))
        rows = self._needed(batch)
        fixed = None if latents is None else latents[rows]
        scores = self._log_likelihood(batch[rows], particles, generator, fixed, shared)
        # A constant cannot have another value, nor a copy differ from its source.
        expected = self._events(whole.detach(), self._constants)
        strange = strange | ((values - expected).abs() > 3e-7 * expected.abs())
        total = scores.new_zeros(len(values)).index_copy(0, rows, scores)
        return total.masked_fill((strange & holes).any(1), -torch.inf)

    def domain(self, values: Tensor, holes: Tensor) -> Domain:
        columns = list(zip(self.schema.filled, holes.any(0).tolist(), strict=True))
        sources = {column.source for column in self.schema.filled}
        few = [
            each.name
            for each, holed in columns
            if holed and (_takes_few(each) or each.name in sources)
        ]
        if few:
            raise InputError(
                f"Gradients cannot move the holes of {some_of(few)}, which hold labels, flags, "
                "spikes or copies. Fill those cells first, or use importance sampling."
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
        return rows[..., places].where(places >= 0, constants)

    def _strange(self, values: Tensor) -> Tensor:
        """Labels that do not exist. One is impossible in a hole, and is not used elsewhere."""
        if not self.schema.label_counts:
            return values.isinf()
        outside = (values.frac() > 0) | (values < 0) | (values >= self._levels)
        return (outside & (self._levels > 0)) | values.isinf()

    def _with_donors(self, batch: Batch) -> Batch:
        if not self.donors or self.items_together == 1 or not batch.seen.any():
            return batch
        copied = self.rows and len(batch) % self.rows == 0
        table = batch[: self.rows] if copied else batch
        rows = torch.arange(len(batch), device=self.device) % len(table)
        return replace(batch, context=donors_of(table)[rows])


def _takes_few(column: Column) -> bool:
    if column.role != "modelled" or not (scale := column.scale):
        return True
    return scale.is_closed or bool(scale.atoms and not scale.step)
