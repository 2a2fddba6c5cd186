"""The table as a kind of data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import msgspec
import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_numeric_dtype
from torch import Generator, Tensor

from pyroimpute.config import DataOptions, FullSettings, PartialSettings, TableOptions
from pyroimpute.errors import InputError
from pyroimpute.kinds import TrainingPlan, kind_named
from pyroimpute.kinds.base import Networks, Schema, Weights
from pyroimpute.kinds.data import Data
from pyroimpute.kinds.table.censored_sampler import CensoredSampler
from pyroimpute.kinds.table.column_set import ColumnSet
from pyroimpute.kinds.table.column_types import COLUMN_TYPES
from pyroimpute.kinds.table.data import FileRows, TableData
from pyroimpute.kinds.table.frames import as_frame, is_foreign, names_of, table_mask
from pyroimpute.kinds.table.hyperparameters import TableSize, sampled_rows
from pyroimpute.kinds.table.likelihood import RowLikelihood
from pyroimpute.kinds.table.linked.keys import find_keys
from pyroimpute.kinds.table.loader import row_holes
from pyroimpute.kinds.table.migration import (
    settings_from_format_1,
    settings_from_format_2,
    weights_from_format_1,
)
from pyroimpute.kinds.table.networks import FullRowEncoder, PartialRowEncoder, RowDecoder, RowStage
from pyroimpute.kinds.table.plan import TablePlan
from pyroimpute.kinds.table.rules.evidence import Sample
from pyroimpute.kinds.table.rules.finding import found_rules, gaps_of, given_rules
from pyroimpute.kinds.table.rules.parser import parse
from pyroimpute.kinds.table.rules.rule import RULE_TYPES
from pyroimpute.kinds.table.rules.variables import Variable
from pyroimpute.kinds.table.sampler import TableSampler
from pyroimpute.likelihoods import Likelihood
from pyroimpute.sampling.inference import Member
from pyroimpute.stages.partial import OBJECTIVES

if TYPE_CHECKING:
    from pyroimpute.kinds.table.linked.schema import LinkedSchema

SAVED_TYPES: dict[str, Sequence[Any]] = {
    "columns": COLUMN_TYPES,
    "rules": RULE_TYPES,
    "gaps": COLUMN_TYPES,
}


class TableSchema(ColumnSet, Schema):
    name = "table"
    noun = "a table"
    option = "--table"
    network_size: ClassVar[Any] = TableSize
    partial_stage = RowStage
    threads = 1  # its networks are small, and threads would only wait for each other
    context_rows: ClassVar[int] = 0  # on each side of a chunk of a file, that filling it needs

    @classmethod
    def plan(
        cls, data: Any, missing: Any, options: DataOptions, schema: Self | None
    ) -> TrainingPlan:
        rows = data if isinstance(data, FileRows) else FileRows(as_frame(data))
        frame = rows.frame
        table = options.table
        is_array = not (isinstance(data, FileRows | pd.DataFrame) or is_foreign(data))
        if is_array and frame.dtypes.map(is_numeric_dtype).all():  # it has no ids
            declared = table.declared(names := names_of(frame))
            numeric = [name for name in names if declared.get(name, "numeric") == "numeric"]
            table = replace(table, numeric=numeric)
        if missing is not None:
            frame = frame.mask(table_mask(missing, frame))
            rows = replace(rows, stretches=None)
        rows = replace(rows, frame=frame)
        if schema:
            return schema.training_plan(rows, options)
        plain = cls.describe(_sampled(frame), table, rows.text)
        if options.needs_latent and (table.time or table.group):
            raise InputError(
                "Rows in time or in groups have no latent of their own, so they cannot be trained "
                "in two commands, or with a latent size, a flow or a preset."
            )
        if options.needs_latent or not (keys := find_keys(rows.with_neighbours(), plain, table)):
            return plain.with_rules(rows, table).training_plan(rows, options)
        linked = cast("type[LinkedSchema]", kind_named("linked table"))
        return linked.of(plain, keys, rows).with_rules(rows, table).training_plan(rows, options)

    def with_rules(self, rows: FileRows, options: TableOptions) -> Self:
        texts, is_sought = options.rules_wanted()
        if not (texts or is_sought):
            return self
        data, series = self.rule_rows(rows)
        known, names = data.known(), self.rule_names
        variables = {
            each.name: own
            for each in self.columns
            if isinstance(own := names.get(each.name), Variable) and own.name == each.name
        }
        columns = {
            name: known.limits[name][0]
            if each.place is None
            else each.tidied(known.values[:, each.place])
            for name, each in variables.items()
        }
        coded = [each.column.name for each in data.columns if each.coded is not None]
        sample = Sample(variables, columns, frozenset(data.censored + coded))
        rules = given_rules(texts, names, sample)
        rules += (
            found_rules(sample, [parse(each.text, names) for each in rules], series)
            if is_sought
            else ()
        )
        gaps = dict(gaps_of(rules, names, sample))
        return replace(self, rules=(*rules, *gaps), gaps=tuple(gaps.values()))

    def rule_rows(self, rows: FileRows) -> tuple[TableData, np.ndarray | None]:
        """Those to seek rules in, and if they are in time each one's series."""
        return TableData(self, _sampled(rows.frame), None, rows.text), None

    def training_plan(self, rows: FileRows, options: DataOptions) -> TrainingPlan:
        data = TableData(self, _sampled(rows.frame), None, rows.text)
        return TablePlan(self, data.training_rows(), options.size, rows.notes)

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (len(self.modelled),)

    def likelihood(self, settings: FullSettings) -> RowLikelihood:
        return RowLikelihood(self, settings.networks.components, settings.networks.blocks)

    def full_networks(self, likelihood: Likelihood, settings: FullSettings) -> Networks:
        rows = cast(RowLikelihood, likelihood)
        sizes = settings.latent_dim, settings.networks
        return FullRowEncoder(rows.structure.features, *sizes), RowDecoder(rows, *sizes)

    def partial_networks(
        self, likelihood: Likelihood, settings: PartialSettings, latent_dim: int
    ) -> Networks:
        rows = cast(RowLikelihood, likelihood)
        size = settings.networks
        if OBJECTIVES[settings.preset].literal:  # its decoder reads the latent alone
            size = replace(size, shared_decoder=True, column_hidden=0, donors=False)
        return PartialRowEncoder(rows.structure, latent_dim, size), RowDecoder(
            rows, latent_dim, size
        )

    def holes_like(self, events: Tensor, generator: Generator) -> Tensor:
        return row_holes(events.isnan())(len(events), generator)

    def read(self, x: Any, missing: Any = None) -> TableData:
        if isinstance(x, FileRows):
            return TableData(self, x.frame, missing, x.text)
        return TableData(self, x, missing)

    def sampler(self, members: Sequence[Member], data: Data, donors: bool) -> TableSampler:
        table = cast(TableData, data)
        return (CensoredSampler if table.censored else TableSampler).of(members, table, donors)

    def sample(self, data: Any, choose: Callable[[int], np.ndarray]) -> Any:
        if not isinstance(data, FileRows):
            return super().sample(data, choose)
        rows, places = self.some_rows(data, choose)
        return self.read(replace(rows, frame=rows.frame.iloc[places]))

    def order_check(self) -> Callable[[Any], None]:
        """To be called with each chunk of a file, in its context."""
        return lambda data: None

    def some_rows(
        self, rows: FileRows, choose: Callable[[int], np.ndarray]
    ) -> tuple[FileRows, np.ndarray]:
        """The rows to choose among, and the places of those chosen."""
        return rows, choose(len(rows.frame))

    @property
    def event_columns(self) -> list[str]:
        return [column.name for column in self.filled]

    def to_frame(self, events: Any) -> pd.DataFrame:
        columns = self.event_columns
        numbers = torch.as_tensor(events).detach().cpu().double()
        if numbers.shape[-1:] != (len(columns),):
            raise InputError(
                f"Rows must have {len(columns)} cells, not shape {tuple(numbers.shape)}."
            )
        numbers = numbers.reshape(-1, len(columns))
        blank = pd.DataFrame(np.nan, pd.RangeIndex(len(numbers)), columns)
        return self.read(blank).restore(numbers)

    def settings(self) -> dict[str, Any]:
        return {
            part: [{"form": each.form, **msgspec.to_builtins(each)} for each in getattr(self, part)]
            for part in SAVED_TYPES
        }

    @classmethod
    def from_settings(cls, saved: dict[str, Any]) -> Self:
        return cls(**saved_parts(saved))

    @classmethod
    def migrate_settings(cls, settings: dict[str, Any], version: int) -> None:
        for migrate in (settings_from_format_1, settings_from_format_2)[version - 1 :]:
            migrate(settings)

    def migrate_weights(self, weights: Weights, settings: FullSettings, version: int) -> Weights:
        return weights_from_format_1(weights, self, settings) if version == 1 else weights


def saved_parts(saved: dict[str, Any]) -> dict[str, Any]:
    return {
        part: tuple(
            msgspec.convert(each, {own.form: own for own in types}[each["form"]])
            for each in saved.get(part, ())
        )
        for part, types in SAVED_TYPES.items()
    }


def _sampled(frame: pd.DataFrame) -> pd.DataFrame:
    chosen = sampled_rows(*frame.shape)
    return frame.sample(chosen, random_state=0) if chosen < len(frame) else frame
