"""The table with linked rows, as a kind of data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from pyroimpute.batch import Batch
from pyroimpute.config import DataOptions, FullSettings, PartialSettings
from pyroimpute.errors import NothingToLearnError, OrderError, some_of
from pyroimpute.kinds.data import Data
from pyroimpute.kinds.table.column import Column, TextStyle
from pyroimpute.kinds.table.column_set import ColumnSet
from pyroimpute.kinds.table.data import FileRows, TableData
from pyroimpute.kinds.table.likelihood import RowLikelihood
from pyroimpute.kinds.table.linked.context import CYCLES, DAY, Clock, FirstGuess, LinkedSize
from pyroimpute.kinds.table.linked.keys import KeyReader, Keys
from pyroimpute.kinds.table.linked.links import Links
from pyroimpute.kinds.table.linked.network import LinkedStage
from pyroimpute.kinds.table.linked.plan import LinkedPlan
from pyroimpute.kinds.table.linked.sampler import LinkedSampler, Shared
from pyroimpute.kinds.table.schema import TableSchema, saved_parts
from pyroimpute.kinds.table.spelling import dates_of
from pyroimpute.likelihoods import Likelihood
from pyroimpute.sampling.inference import Member

TRAINING_CELLS = 8_000_000
MOST_DISAGREEING = 0.02  # of the groups that show a column twice, if they are to share it
LEAST_CHANCE_DISAGREEMENTS = 8


class LinkedData(TableData):
    def __init__(
        self, schema: "LinkedSchema", data: Any, missing: Any, text: TextStyle | None
    ) -> None:
        super().__init__(schema, data, missing, text)
        self.keys = schema.keys

    @cached_property
    def links(self) -> Links:
        return KeyReader(self.frame, self.text).links(self.keys)

    def limits(self) -> dict[str, np.ndarray]:
        reader = KeyReader(self.frame, self.text)
        read = {
            each.name: np.array([reader.numbers(each)] * 2) for each in self.schema.read_columns
        }
        return super().limits() | read

    def timeline(self) -> tuple[np.ndarray, np.ndarray] | None:
        if not self.keys.time:
            return None
        places = self.links.rows.argsort()
        time = self.links.time[places].numpy()
        return self.links.series[places].numpy(), dates_of(time) if self.keys.is_dated else time


class Order:
    """Checks that a file can be filled a chunk at a time: none may go back to an earlier one."""

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self.left: set[int] = set()  # hashes of the groups that the context no longer holds
        self.before: set[int] = set()

    def check(self, data: LinkedData) -> None:
        """`data` is the next chunk, with its context."""
        links = data.links
        backwards = (links.rows.diff() < 0)[(links.series.diff() == 0) & (links.time.diff() > 0)]
        outermost = (
            KeyReader(data.frame, data.text).series[self.keys.groups[0]].dropna()
            if self.keys.groups
            else None
        )
        groups = set() if outermost is None else set(map(hash, outermost.unique()))
        self.left |= self.before - groups
        self.before = groups
        share = float(backwards.float().mean().nan_to_num())
        if groups & self.left or 0.05 < share < 0.95:
            names = [*self.keys.groups, *(each.name for each in self.keys.time)]
            raise OrderError(
                "A table this large is filled a part at a time, so its rows must be in order. Sort "
                f"it by {some_of(names)}, or add --independent."
            )


@dataclass(frozen=True, kw_only=True)
class LinkedSchema(TableSchema):
    """It names the columns that link the rows, and holds none of their ids."""

    name = "linked table"
    network_size = LinkedSize
    context_rows = 2000

    keys: Keys
    clock: Clock = field(default_factory=Clock)
    shared: tuple[tuple[str, int], ...] = ()  # columns that groups share, each with their level

    @classmethod
    def of(cls, plain: ColumnSet, keys: Keys, rows: FileRows) -> Self:
        roles = {each.name: "time" for each in keys.time} | dict.fromkeys(keys.groups, "group")
        columns = []
        for column in plain.columns:
            if column.name in roles:
                column = column.as_key(roles[column.name])
            elif column.source in roles:
                column = replace(column, role="modelled", source=None)
            columns.append(column)
        schema = cls(columns=tuple(columns), keys=keys)
        if not schema.modelled:
            raise NothingToLearnError(
                f"With its rows {keys}, the table has no other column to learn."
            )
        batch, links = schema.training_rows(rows)
        shared = [
            (column.name, level)
            for column, values, seen in zip(
                schema.modelled, batch.values.T, batch.seen.T, strict=True
            )
            for level in _shared_at(values[seen], links.groups[: len(keys.groups), seen])
        ]
        return replace(schema, clock=_clock(keys, links), shared=tuple(shared))

    def training_rows(self, rows: FileRows) -> tuple[Batch, Links]:
        data, links = self._in_order(rows)
        values = data.training_rows()
        possible = RowLikelihood(self, 2, ()).possible(values.nan_to_num())
        return Batch.with_unknown(values, ~possible), links

    def _in_order(self, rows: FileRows) -> tuple[LinkedData, Links]:
        """Of a very large table, some long stretches."""
        frame = rows.with_neighbours().frame
        links = KeyReader(frame, rows.text).links(self.keys)
        if (share := TRAINING_CELLS / frame.size) < 1:
            stretches = torch.arange(len(links)) * (8 / share) // len(links)
            links = links[(stretches % round(1 / share + 0.5) == 0).nonzero()[:, 0]]
        return LinkedData(self, frame.iloc[links.rows.numpy()], None, rows.text), links

    def rule_rows(self, rows: FileRows) -> tuple[TableData, np.ndarray | None]:
        data, links = self._in_order(rows)
        return data, links.series.numpy() if self.keys.time else None

    @property
    def read_columns(self) -> Sequence[Column]:
        return [each for each in self.keys.time if each.scale]

    def training_plan(self, rows: FileRows, options: DataOptions) -> LinkedPlan:
        how = f"Rows are {self.keys}. To overrule that, give --time, --group or --independent."
        return LinkedPlan(self, *self.training_rows(rows), options.size, [*rows.notes, how])

    def __str__(self) -> str:
        return f"{super().__str__()}, with rows {self.keys}"

    @property
    def shared_places(self) -> Shared:
        places = {column.name: place for place, column in enumerate(self.modelled)}
        return [(places[name], level) for name, level in self.shared]

    def role_of(self, column: Any) -> str:
        level = dict(self.shared).get(column.name)
        return (
            super().role_of(column) if level is None else f"one for each {self.keys.groups[level]}"
        )

    def likelihood(self, settings: FullSettings) -> RowLikelihood:
        return RowLikelihood(self, 2, ())

    def stage_one(self, likelihood: Likelihood, settings: FullSettings) -> nn.Module:
        return FirstGuess(self.clock, settings.networks.window, self.width)

    def stage_two(self, full: Any, likelihood: Likelihood, settings: PartialSettings) -> nn.Module:
        return LinkedStage(full, cast(RowLikelihood, likelihood), settings.networks)

    def read(self, x: Any, missing: Any = None) -> LinkedData:
        rows = x if isinstance(x, FileRows) else FileRows(x)
        return LinkedData(self, rows.frame, missing, rows.text)

    def order_check(self) -> Callable[[Any], None]:
        return Order(self.keys).check

    def sampler(self, members: Sequence[Member], data: Data, donors: bool) -> LinkedSampler:
        rows = cast(LinkedData, data)
        return LinkedSampler.of(members, rows, False, links=rows.links, shared=self.shared_places)

    def some_rows(
        self, rows: FileRows, choose: Callable[[int], np.ndarray]
    ) -> tuple[FileRows, np.ndarray]:
        """As many as `choose` picks, but neighbours."""
        rows = rows.with_neighbours()
        order = KeyReader(rows.frame, rows.text).links(self.keys).rows.numpy()
        chosen = choose(len(order))
        start = min(chosen[len(chosen) // 2], len(order) - len(chosen))
        return rows, np.sort(order[start : start + len(chosen)])

    def settings(self) -> dict[str, Any]:
        time = TableSchema(columns=self.keys.time).settings()
        rest = {"groups": self.keys.groups, "clock": self.clock, "shared": self.shared}
        return super().settings() | {"time": time} | msgspec.to_builtins(rest)

    @classmethod
    def from_settings(cls, saved: dict[str, Any]) -> Self:
        time = TableSchema.from_settings(saved["time"]).columns
        return cls(
            **saved_parts(saved),
            keys=Keys(time, msgspec.convert(saved["groups"], tuple[str, ...])),
            clock=msgspec.convert(saved["clock"], Clock),
            shared=msgspec.convert(saved["shared"], tuple[tuple[str, int], ...]),
        )


def _shared_at(values: Tensor, groups: Tensor) -> list[int]:
    """The outermost level, if any, at which a column's seen values agree as chance would not."""
    if len(values) < 2:
        return []
    differing = 1 - (values.unique(return_counts=True)[1] / len(values)).square().sum()
    for level, own in enumerate(groups):
        joined = own.diff() == 0
        shown = len(own[1:][joined].unique())
        broken = len(own[1:][joined & (values.diff() != 0)].unique())
        if (
            broken <= MOST_DISAGREEING * shown
            and differing * joined.sum() >= LEAST_CHANCE_DISAGREEMENTS * (1 + 4 * broken)
        ):
            return [level]
    return []


def _clock(keys: Keys, links: Links) -> Clock:
    if not keys.time:
        return Clock()
    step = links.usual_step()
    starts = links.time[links.first.unique()]
    spans = links.time[links.last.unique()] - starts
    cycles = 0
    if keys.is_dated and step < 7 * DAY / 3 and spans.sum() > 3 * DAY:
        cycles = len(CYCLES) if spans.sum() > 21 * DAY else 3
    if len(starts) < 8:
        return Clock(step=step, cycles=cycles)
    span = float(spans[spans > 0].quantile(0.75)) if spans.any() else step
    together = float(starts.quantile(0.75) - starts.min()) < span / 2
    return Clock(
        step=step, span=span, origin=float(starts.min()) if together else None, cycles=cycles
    )
