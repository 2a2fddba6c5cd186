"""Training on a table, in which no row need be complete.

Each member learns from the rows under random weights of its own. The members then differ about as
much as fits to fresh data would, which is what pooled intervals need.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, cast

import torch
from pandas.api.types import is_numeric_dtype
from torch import Tensor

from pyroimpute.batch import Batch
from pyroimpute.blueprints import Schema
from pyroimpute.courses.base import Lesson, Setting
from pyroimpute.files.tables import TableFile, open_table
from pyroimpute.holes import row_holes
from pyroimpute.kinds.table.donor_fit import weigh_donors
from pyroimpute.kinds.table.likelihood import RowLikelihood
from pyroimpute.kinds.table.sampler import modelled
from pyroimpute.kinds.table.stand_ins import RowSource, redrawn
from pyroimpute.kinds.table.start import Start
from pyroimpute.model import Model
from pyroimpute.recipe import LARGE_TABLE, sampled_rows, table_recipe
from pyroimpute.schema.overrides import Overrides
from pyroimpute.schema.rows import Rows, as_frame, as_mask
from pyroimpute.schema.tables import TableSchema, names_of
from pyroimpute.stages import FullStage, PartialStage
from pyroimpute.training.source import ShuffledItems, resampled, split_items
from pyroimpute.training.stacking import stacked


def table_course(
    data: Any, missing: Any, size: str | None, overrides: Overrides, schema: Schema | None
) -> "TableCourse":
    known, text, notes = cast(TableSchema | None, schema), None, []
    if isinstance(data, str | PathLike):
        data = open_table(Path(data).expanduser(), overrides, known)
    if isinstance(data, TableFile):
        notes = list(data.notes)
        data, text = data.sample.drop(columns=list(data.own_columns)), data.text
    frame = as_frame(data)
    if frame is not data and frame.dtypes.map(is_numeric_dtype).all():  # an array has no ids
        said = overrides.by_column(names := names_of(frame))[0]
        overrides = replace(
            overrides, numeric=[name for name in names if said.get(name, "numeric") == "numeric"]
        )
    if missing is not None:
        frame = frame.mask(as_mask(missing, frame))
    if (chosen := sampled_rows(*frame.shape)) < len(frame):
        frame = frame.sample(chosen, random_state=0)
    known = known or TableSchema.describing(frame, overrides, text)
    return TableCourse(known, Rows(known, frame, None, text).events, size, notes)


class TableCourse:
    """`events` is (rows, the schema's filled columns), with NaN in the holes."""

    def __init__(
        self, schema: TableSchema, events: Tensor, size: str | None, notes: Sequence[str] = ()
    ) -> None:
        self.notes = [*schema.summary_lines(), *schema.doubts(), *notes]
        likelihood = RowLikelihood(schema, 2, ())
        values = modelled(schema, events)
        # A value outside the user's bounds has no probability to learn from.
        rows = Batch.with_unknown(values, ~likelihood.possible(values.nan_to_num()))
        self.schema, self.batch = schema, rows[rows.seen.any(1)]
        self.size = size or ("small" if len(self) < LARGE_TABLE else "large")
        self.start = Start(schema, likelihood, self.batch)
        self.recipe = table_recipe(self.size, self.start.survey())
        self.holes = row_holes(~self.batch.seen)

    def __len__(self) -> int:
        return len(self.batch)

    def contents(self) -> Iterable[Tensor]:
        return self.batch.values, self.batch.seen

    def lessons(self, model: Model) -> list[Lesson]:
        lessons = [Lesson("full", None, partial(self._stage_one, model))]
        if len(model.partial) > 1 and "members" not in self.recipe.paces:
            return [*lessons, Lesson("partial", None, partial(self._apart, model))]
        if model.partial:
            lessons.append(Lesson("partial", None, partial(self._first_member, model)))
        if len(model.partial) > 1:
            lessons.append(Lesson("members", None, partial(self._fine_tunes, model)))
        return lessons

    @contextmanager
    def _stage_one(self, model: Model, seed: int) -> Iterator[Setting]:
        stage = cast(FullStage, model.full[0])
        values = self.start.stage_one(stage)
        items = replace(self.batch, values=values)
        yield stage, ShuffledItems(items, self.recipe.paces["full"].batch_size, seed)

    @contextmanager
    def _apart(self, model: Model, seed: int) -> Iterator[Setting]:
        batch_size = self.recipe.paces["partial"].batch_size
        split = resampled(len(self), model.members, batch_size, seed)
        with stacked(cast(list[PartialStage], model.partial)) as stack:
            yield from self._stage_two(stack, split, seed)
            self.start.allow_for_fitting(stack)

    @contextmanager
    def _first_member(self, model: Model, seed: int) -> Iterator[Setting]:
        training, held_out = split_items(len(self))
        split = training[None], held_out[None]
        yield from self._stage_two(cast(PartialStage, model.partial[0]), split, seed)

    def _stage_two(
        self, stage: PartialStage, split: tuple[Tensor, Tensor], seed: int
    ) -> Iterator[Setting]:
        batch_size = self.recipe.paces["partial"].batch_size
        values = self.start.stage_two(stage, split[0], seed)
        source = RowSource(stage, self.batch, values, batch_size, seed, self.holes, split)
        yield stage, source
        weigh_donors(stage, source)

    @contextmanager
    def _fine_tunes(self, model: Model, seed: int) -> Iterator[Setting]:
        pace, first = self.recipe.paces["members"], cast(PartialStage, model.partial[0])
        for member in model.partial[1:]:
            member.load_state_dict(first.state_dict())
        training, held_out = resampled(len(self), model.members, pace.batch_size, seed)
        split = training[:, : pace.steps * pace.batch_size], held_out[:, : pace.batch_size]
        items = self.batch.to(next(first.parameters()).device)
        used = torch.cat(split, 1).unique().to(items.values.device)
        values = items.values.index_copy(0, used, redrawn(first, items[used], 1, seed))
        source = ShuffledItems(
            replace(items, values=values), pace.batch_size, seed, self.holes, split
        )
        with stacked(cast(list[PartialStage], model.partial)) as stack:
            yield stack, source
