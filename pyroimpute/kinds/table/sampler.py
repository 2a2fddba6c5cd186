"""A table's distribution over events: rows of numbers, with labels as their codes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import torch
from torch import Generator, Tensor

from pyroimpute import inference
from pyroimpute.batch import Batch
from pyroimpute.errors import InputError
from pyroimpute.holes import row_holes
from pyroimpute.kinds.table.donors import NEARBY_ROWS, donors_of
from pyroimpute.kinds.table.gaussian import by_cost
from pyroimpute.kinds.table.likelihood import RowLikelihood
from pyroimpute.kinds.table.networks import RowDecoder
from pyroimpute.member import Member
from pyroimpute.sampler import Domain, Sampler
from pyroimpute.schema.columns import Column
from pyroimpute.schema.overrides import some_of
from pyroimpute.schema.tables import TableSchema


def modelled(schema: TableSchema, events: Tensor) -> Tensor:
    """Events (n, filled columns) as (n, modelled columns). A copy stands in for its source."""
    places = {column.name: place for place, column in enumerate(schema.filled)}
    merged = events[:, [places[column.name] for column in schema.modelled]]
    for place, (column, origin) in enumerate(zip(schema.filled, schema.origins, strict=True)):
        if column.source:
            own = merged[:, origin].clone()
            merged[:, origin] = own.where(~own.isnan(), events[:, place])
    return merged


@dataclass(frozen=True)
class TableSampler(Sampler):
    schema: TableSchema
    donors: bool = True  # other rows at hand may lend their values, where the model found that apt
    rows: int = 0  # of the table, if the events may be several copies of it, one after another

    @property
    def items_together(self) -> int:
        weights = cast(RowDecoder, self.members[0].stage.decoder).donors
        if self.donors and weights and weights.used.any():
            return min(self.rows or NEARBY_ROWS, NEARBY_ROWS)
        return 1

    def draw(
        self,
        values: Tensor,
        holes: Tensor,
        count: int,
        generator: Generator | None,
        latents: Tensor | None = None,
    ) -> Tensor:
        batch, rows = self._to_fill(values, holes)
        fixed = None if latents is None else latents[rows]
        drawn = inference.draw(self.members, batch[rows], count, generator, fixed)
        return self._completed(values, holes, batch, rows, drawn)

    def draws_by(
        self, values: Tensor, holes: Tensor, turns: Iterable[tuple[Member, Generator | None]]
    ) -> Iterator[Tensor]:
        """One completion by each member given. They share the search for donors."""
        batch, rows = self._to_fill(values, holes)
        holed = batch[rows]
        for member, generator in turns:
            drawn = inference.draw([member], holed, 1, generator)
            yield self._completed(values, holes, batch, rows, drawn)[0]

    def mean(self, values: Tensor, holes: Tensor, latents: Tensor | None = None) -> Tensor:
        batch, rows = self._to_fill(values, holes)
        fixed = None if latents is None else latents[rows]
        means = inference.mean(self.members, batch[rows], fixed)
        return self._completed(values, holes, batch, rows, means[None])[0]

    def label_probabilities(self, values: Tensor, holes: Tensor, filled: Tensor) -> Tensor:
        """The probability of each label in `filled`, given the row's seen cells. 1 elsewhere."""
        batch, rows = self._to_fill(values, holes)
        chances = torch.ones_like(batch.values)
        if len(rows):
            expected = inference.expectation(self.members, batch[rows])
            labels = modelled(self.schema, filled.to(batch.values))[rows].nan_to_num()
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
        values, holes = values.to(self._device), holes.to(self._device)
        strange = self._strange(values)
        legal = values.masked_fill(strange, torch.nan)
        rest = modelled(self.schema, legal.masked_fill(holes, torch.nan))
        whole = rest.where(~rest.isnan(), modelled(self.schema, legal))
        batch = self._with_donors(Batch.with_unknown(whole, whole.isnan()).hide(rest.isnan()))
        rows = by_cost(batch.seen, batch.hidden)
        fixed = None if latents is None else latents[rows]
        scores = inference.log_likelihood(
            self.members, batch[rows], particles, generator, fixed, shared
        )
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
        spreads = (values - values.nanmean(0)).square().nanmean(0).sqrt().nan_to_num()
        return spreads.where(spreads > 0, 1).masked_fill(self._levels.to(values.device) > 0, 0)

    def usual_holes(self, values: Tensor, generator: Generator) -> Tensor:
        return row_holes(values.isnan())(len(values), generator)

    @property
    def _likelihood(self) -> RowLikelihood:
        return cast(RowLikelihood, self.members[0].stage.likelihood)

    @property
    def _device(self) -> torch.device:
        return self._likelihood.layout.steps.device

    @cached_property
    def _levels(self) -> Tensor:
        return torch.tensor([len(each.levels) for each in self.schema.filled], device=self._device)

    @cached_property
    def _constants(self) -> Tensor:
        constants = [column.constant for column in self.schema.filled]
        return torch.tensor(constants, dtype=torch.float64, device=self._device)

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

    def _to_fill(self, values: Tensor, holes: Tensor) -> tuple[Batch, Tensor]:
        """The table as the networks see it, and which of its rows they are needed for."""
        values = values.masked_fill(holes, torch.nan).to(self._device)
        rows = modelled(self.schema, values.masked_fill(self._strange(values), torch.nan))
        batch = self._with_donors(Batch.to_fill(rows))
        return batch, by_cost(batch.seen, batch.hidden)

    def _with_donors(self, batch: Batch) -> Batch:
        if self.items_together == 1 or not batch.seen.any():
            return batch
        copied = self.rows and len(batch) % self.rows == 0
        table = batch[: self.rows] if copied else batch
        rows = torch.arange(len(batch), device=self._device) % len(table)
        return replace(batch, context=donors_of(table)[rows])

    def _completed(
        self, values: Tensor, holes: Tensor, batch: Batch, rows: Tensor, inferred: Tensor
    ) -> Tensor:
        """`inferred` is (count, rows, modelled columns)."""
        whole = batch.values.repeat(len(inferred), 1, 1).index_copy(1, rows, inferred)
        return self._events(whole, self._constants).to(values).where(holes, values)


def _takes_few(column: Column) -> bool:
    if column.role != "modelled" or not (scale := column.scale):
        return True
    return scale.is_closed or bool(scale.atoms and not scale.step)
