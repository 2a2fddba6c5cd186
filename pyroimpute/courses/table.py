"""Training on a table, in which no row need be complete.

Each member learns from the rows under random weights of its own. The members then differ about as
much as fits to fresh data would, which is what pooled intervals need.
"""

import copy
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
from pyroimpute.blueprints import Schema, TableBlueprint
from pyroimpute.courses.base import Lesson, Setting
from pyroimpute.files.tables import TableFile, open_table
from pyroimpute.holes import row_holes
from pyroimpute.model import Model
from pyroimpute.networks.guess import GaussianGuess
from pyroimpute.networks.table import PartialTableEncoder, TableDecoder
from pyroimpute.randomness import private_generator
from pyroimpute.recipe import LARGE_TABLE, sampled_rows, table_recipe
from pyroimpute.schema.overrides import Overrides
from pyroimpute.schema.rows import Rows, as_frame, as_mask
from pyroimpute.schema.tables import TableSchema, names_of
from pyroimpute.stages import FullStage, PartialStage
from pyroimpute.training.source import ShuffledItems, resampled
from pyroimpute.training.stacking import stacked

ROWS_AT_ONCE = 4096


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
    return TableCourse(known, Rows(known, frame, None, text).batch, size, notes)


class TableCourse:
    def __init__(
        self, schema: TableSchema, rows: Batch, size: str | None, notes: Sequence[str] = ()
    ) -> None:
        self.notes = [*schema.summary_lines(), *schema.doubts(), *notes]
        self.schema, self.batch = schema, rows[rows.seen.any(1)]
        self.size = size or ("small" if len(self) < LARGE_TABLE else "large")
        self.recipe = table_recipe(self.size, *self.batch.values.shape)
        self.holes = partial(row_holes, 1 - self.batch.seen.float().mean(0))
        self._whole: Batch | None = None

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
        source = ShuffledItems(self.whole(model), self.recipe.paces["full"].batch_size, seed)
        yield cast(FullStage, model.full[0]), source

    @contextmanager
    def _apart(self, model: Model, seed: int) -> Iterator[Setting]:
        batch_size = self.recipe.paces["partial"].batch_size
        split = resampled(len(self), model.members, batch_size, seed)
        with stacked(cast(list[PartialStage], model.partial)) as stack:
            self._start(stack, split[0], seed)
            yield stack, ShuffledItems(self.whole(model), batch_size, seed, self.holes, split)

    @contextmanager
    def _first_member(self, model: Model, seed: int) -> Iterator[Setting]:
        batch_size, first = self.recipe.paces["partial"].batch_size, model.partial[0]
        source = ShuffledItems(self.whole(model), batch_size, seed, self.holes)
        self._start(cast(PartialStage, first), source.training, seed)
        yield cast(PartialStage, first), source

    @contextmanager
    def _fine_tunes(self, model: Model, seed: int) -> Iterator[Setting]:
        batch_size = self.recipe.paces["members"].batch_size
        for member in model.partial[1:]:
            member.load_state_dict(model.partial[0].state_dict())
        split = resampled(len(self), model.members, batch_size, seed)
        split = split[0], split[1][:, :batch_size]
        with stacked(cast(list[PartialStage], model.partial)) as stack:
            yield stack, ShuffledItems(self.whole(model), batch_size, seed, self.holes, split)

    def _start(self, stage: PartialStage, samples: Tensor, seed: int) -> None:
        encoder = cast(PartialTableEncoder, stage.encoder)
        encoder.features.fit_guess(encoder.guess, self.batch, samples, private_generator(seed, 1))
        cast(TableDecoder, stage.decoder).start_narrow(encoder.guess, encoder.features.numbers)

    def whole(self, model: Model) -> Batch:
        """Stage one encodes whole rows, so the holes get stand-ins, which no loss scores."""
        if self._whole is None:
            features = copy.deepcopy(cast(TableBlueprint, model.blueprint).features).cpu()
            guess, generator = GaussianGuess(features.guessed).float(), private_generator(0)
            order = torch.randperm(len(self), generator=generator)
            features.fit_guess(guess, self.batch, order[None], generator)
            values = [
                features.filled(guess, some, generator) for some in self.batch.split(ROWS_AT_ONCE)
            ]
            self._whole = Batch(torch.cat(values), self.batch.seen, self.batch.hidden)
        return self._whole
