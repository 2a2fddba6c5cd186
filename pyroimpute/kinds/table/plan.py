"""Training on a table, in which no row need be complete.

Each member learns from the rows under random weights of its own. The members then differ about as
much as fits to fresh data would, which is what pooled intervals need.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from pyroimpute.batch import Batch
from pyroimpute.kinds.base import Phase, Setup, TrainingPlan
from pyroimpute.kinds.model import Model
from pyroimpute.kinds.table.donor_fit import weigh_donors
from pyroimpute.kinds.table.hyperparameters import LARGE_TABLE, table_hyperparameters
from pyroimpute.kinds.table.initialisation import Initialisation
from pyroimpute.kinds.table.likelihood import RowLikelihood
from pyroimpute.kinds.table.loader import RowLoader, redrawn, row_holes
from pyroimpute.stages import FullStage, PartialStage
from pyroimpute.training.ensembles import resampled, stacked
from pyroimpute.training.loader import Loader, split_items

if TYPE_CHECKING:
    from pyroimpute.kinds.table.schema import TableSchema


class TablePlan(TrainingPlan):
    """`values` is (rows, the modelled columns), with NaN in the holes."""

    dataset: Batch

    def __init__(
        self, schema: "TableSchema", values: Tensor, size: str | None, notes: Sequence[str]
    ) -> None:
        likelihood = RowLikelihood(schema, 2, ())
        # A value outside the user's bounds has no probability to learn from.
        rows = Batch.with_unknown(values, ~likelihood.possible(values.nan_to_num()))
        rows = rows[rows.seen.any(1)]
        size = size or ("small" if len(rows) < LARGE_TABLE else "large")
        self.initialisation = Initialisation(schema, likelihood, rows)
        self.row_holes = row_holes(~rows.seen)
        super().__init__(
            schema=schema,
            dataset=rows,
            hyperparameters=table_hyperparameters(size, self.initialisation.survey()),
            size=size,
            notes=[*schema.summary_lines(), *schema.doubts(), *notes],
        )

    def phases(self, model: Model) -> list[Phase]:
        phases = [Phase("full", None, partial(self._stage_one, model))]
        if len(model.partial) > 1 and "fine_tune" not in self.hyperparameters.schedules:
            return [*phases, Phase("partial", None, partial(self._apart, model))]
        if model.partial:
            phases.append(Phase("partial", None, partial(self._first_member, model)))
        if len(model.partial) > 1:
            phases.append(Phase("fine_tune", None, partial(self._fine_tunes, model)))
        return phases

    @contextmanager
    def _stage_one(self, model: Model, seed: int) -> Iterator[Setup]:
        stage = cast(FullStage, model.full[0])
        values = self.initialisation.stage_one(stage)
        items = replace(self.dataset, values=values)
        yield stage, Loader(items, self.hyperparameters.schedules["full"].batch_size, seed)

    @contextmanager
    def _apart(self, model: Model, seed: int) -> Iterator[Setup]:
        batch_size = self.hyperparameters.schedules["partial"].batch_size
        split = resampled(len(self), model.ensemble_size, batch_size, seed)
        with stacked(cast(list[PartialStage], model.partial)) as stack:
            yield from self._stage_two(stack, split, seed)

    @contextmanager
    def _first_member(self, model: Model, seed: int) -> Iterator[Setup]:
        training, held_out = split_items(len(self))
        split = training[None], held_out[None]
        yield from self._stage_two(cast(PartialStage, model.partial[0]), split, seed)

    def _stage_two(
        self, stage: PartialStage, split: tuple[Tensor, Tensor], seed: int
    ) -> Iterator[Setup]:
        batch_size = self.hyperparameters.schedules["partial"].batch_size
        values = self.initialisation.stage_two(stage, split[0], seed)
        loader = RowLoader(stage, self.dataset, values, batch_size, seed, self.row_holes, split)
        yield stage, loader
        weigh_donors(stage, loader)
        self.initialisation.allow_for_fitting(stage)

    @contextmanager
    def _fine_tunes(self, model: Model, seed: int) -> Iterator[Setup]:
        schedule = self.hyperparameters.schedules["fine_tune"]
        first = cast(PartialStage, model.partial[0])
        for member in model.partial[1:]:
            member.load_state_dict(first.state_dict())
        training, held_out = resampled(len(self), model.ensemble_size, schedule.batch_size, seed)
        split = (
            training[:, : (schedule.steps or 1) * schedule.batch_size],
            held_out[:, : schedule.batch_size],
        )
        items = self.dataset.to(next(first.parameters()).device)
        used = torch.cat(split, 1).unique().to(items.values.device)
        values = items.values.index_copy(0, used, redrawn(first, items[used], 1, seed))
        loader = Loader(
            replace(items, values=values), schedule.batch_size, seed, self.row_holes, split
        )
        with stacked(cast(list[PartialStage], model.partial)) as stack:
            yield stack, loader
