"""The chain rule over a row's holes: each cell given the latent and the cells drawn before it.

The Gaussian gives each cell's regression on those. A small network for each column corrects it.
Cells are addressed as `rows`, (members, columns, k): k rows for each of some like columns.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyroimpute.batch import Batch
from pyroimpute.kinds.table.column_set import ColumnSet
from pyroimpute.kinds.table.donors import Donors
from pyroimpute.kinds.table.features import Columns, RowFeatures, drawing_steps
from pyroimpute.kinds.table.gaussian import Conditional, slots_of
from pyroimpute.kinds.table.hyperparameters import TableSize
from pyroimpute.kinds.table.rules.rulebook import Regions
from pyroimpute.kinds.table.rules.walk import Walk
from pyroimpute.layers import ParallelLinear, register_constants, zeroed

SOFTNESS = 4.0


@dataclass(frozen=True)
class RowContext:
    """What is known of some rows, besides their cells."""

    donors: Donors | None = None
    regions: Regions | None = None

    def __getitem__(self, items: slice | Tensor) -> "RowContext":
        rows: Any = items if isinstance(items, slice) else items.cpu().numpy()
        return RowContext(
            self.donors and self.donors[items], None if self.regions is None else self.regions[rows]
        )


class RowStructure(nn.Module):
    """A table's features, their blocks, and the step at which each column is drawn."""

    steps: Tensor

    def __init__(self, schema: ColumnSet, blocks: Sequence[int]) -> None:
        super().__init__()
        features = RowFeatures(schema.scales, list(map(len, schema.label_counts)))
        shares = [column.missing_share for column in schema.modelled]
        blocks = blocks or [0] * features.columns
        steps = drawing_steps(
            [0] * features.numbers + features.levels, shares, blocks, schema.rulebook.sequences
        )
        self.features = features
        self.slots = slots_of(features.owners.numpy(), blocks, steps)
        self.order = [np.flatnonzero(steps == step) for step in range(steps.max() + 1)]
        register_constants(self, steps=steps)


class ColumnNetworks(nn.Module):
    """A network for each of some like columns, which reads only that column's neighbours."""

    neighbours: Tensor
    gains: Tensor

    def __init__(self, columns: int, outputs: int, size: TableSize) -> None:
        super().__init__()
        hidden = size.column_hidden
        self.register_buffer("neighbours", torch.zeros(columns, size.neighbours, dtype=torch.long))
        self.register_buffer("gains", torch.ones(columns, size.neighbours))
        self.embed = ParallelLinear(columns, 3 * size.neighbours + 2 + size.column_context, hidden)
        self.gate = ParallelLinear(columns, hidden, 2 * hidden)
        self.mix = zeroed(ParallelLinear(columns, hidden, hidden))
        self.head = zeroed(ParallelLinear(columns, hidden, outputs))

    @torch.no_grad()
    def read(self, neighbours: Tensor, gains: Tensor) -> None:
        self.neighbours.copy_(neighbours)
        self.gains.copy_(gains)
        # Inputs that are turned down do not count towards the layer's fan-in.
        fan_in = self.gains.square().sum(-1)[..., None, None]
        self.embed.weight.mul_((self.embed.weight.shape[-2] / (2 + fan_in)).sqrt())

    def forward(self, inputs: Tensor, columns: Columns) -> Tensor:
        features = self.embed(inputs, columns)
        # Normalised features level off far from the data, which suits most relations. The rest go
        # on growing, as a product does.
        level, growing = (
            F.layer_norm(features, features.shape[-1:], eps=eps) for eps in (1e-5, SOFTNESS)
        )
        half = features.shape[-1] // 2
        normal = torch.cat([level[..., :half], growing[..., half:] * math.sqrt(1 + SOFTNESS)], -1)
        gate, signal = self.gate(normal, columns).chunk(2, -1)
        return self.head(features + self.mix(F.silu(gate) * signal, columns), columns)


class Chain:
    """The state of a draw for every latent of n rows. Those are flattened, a latent at a time."""

    def __init__(
        self,
        structure: RowStructure,
        conditional: Conditional,
        batch: Batch,
        latent: Tensor,
        context: Tensor,
        networks: nn.ModuleList,
        chained: bool,
    ) -> None:
        self.structure = structure
        self.conditional = conditional
        self.context = context
        self.networks = networks
        self.chained = chained
        self.ensemble_size = conditional.ensemble_size
        self.means = conditional.mean(latent).flatten(0, -2)
        self.batch = batch
        self.repeats = math.prod(latent.shape[:-2])
        self.hidden = structure.features.marks(batch.hidden)
        self.slopes, self.spreads = conditional.regressions()
        # 0 is seen, 1 hidden and 2 unknown.
        self.states = 2 * (conditional.places >= 0).float() - self.hidden.float()
        self.surprises = torch.zeros_like(self.means)  # each drawn feature less its mean
        self.drawn: Tensor | None = None  # the hidden cells' values, unless those are the batch's
        self.donors: Donors | None = batch.context and batch.context.donors
        self.walk: Walk | None = None

    def start(self, drawn: Tensor | None) -> None:
        """On cells to be drawn into that table, or else on the batch's own."""
        self.drawn = drawn
        if self.batch.context and self.batch.context.regions:
            self.walk = Walk(self.batch.context.regions, 1 if drawn is None else self.repeats)

    def follow(self) -> None:
        """Take every hidden cell as drawn at its true value. Each still sees only earlier ones."""
        means = self.means.view(self.repeats, *self.hidden.shape)
        self.surprises = ((self.conditional.given - means) * self.hidden).flatten(0, 1)

    def advance(self, columns: Tensor, rows: Tensor, real: Tensor, values: Tensor) -> None:
        """Take the `real` ones of these cells, (columns, k), as drawn."""
        features, owners, codes = self.structure.features.of_cells(values, columns)
        at = rows[owners] * self.means.shape[1] + features[:, None]
        self.surprises.put_(at, (codes - self.means.take(at)) * real[owners], accumulate=True)

    def known(self, columns: Tensor, rows: Tensor) -> Tensor:
        """(columns, k, all columns): the values seen or drawn before each cell, and NaN."""
        batch = replace(self.batch, context=None)[rows % len(self.batch)]
        steps = self.structure.steps
        values = batch.values
        if self.drawn is not None:
            values = self.drawn[rows].where(batch.hidden, values)
        earlier = steps < steps[columns, None, None]
        return values.detach().where(batch.seen | (batch.hidden & earlier), torch.nan)

    def parameters(
        self, family: int, own: Columns, columns: Tensor, rows: Tensor, shared: Tensor
    ) -> Tensor:
        """`shared`, the decoder's parameters for those cells, with the chain's part added."""
        numeric = bool(columns[0] < self.structure.features.numbers)
        items = rows if self.repeats == 1 else rows % len(self.hidden)
        loc = log_spread = shared.new_zeros(rows.shape)
        if numeric:
            loc, log_spread = self._regression(columns[:, None], rows, items)
        if self.networks:
            network = cast(ColumnNetworks, self.networks[family])
            inputs = self._neighbourhood(network, own, columns, rows, items)
            inputs += [loc[..., None], log_spread[..., None] / 2]
            inputs += [F.embedding(rows, self.context)] if self.context.shape[1] else []
            shared = shared + network(torch.cat(inputs, -1), own)
        if not numeric:
            return shared
        shift, stretch, shape = shared.split([1, 1, shared.shape[-1] - 2], -1)
        loc = loc[..., None]
        log_spread = log_spread[..., None]
        return torch.cat([loc + log_spread.exp() * shift, log_spread + stretch, shape], -1)

    def _regression(self, features: Tensor, rows: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        width = self.means.shape[1]
        means = self.means.take(rows * width + features)
        if not self.chained:
            return means, torch.zeros_like(means)
        size = self.slopes.shape[-1]
        places = self.conditional.places[items, features].clamp(min=0)
        places = places + items * self.spreads.shape[1]
        earlier = F.embedding(places // size, self.conditional.features.view(-1, size))
        # A place that holds no feature has no slope, so any feature may stand in for it.
        surprises = self.surprises.take(rows[..., None] * width + earlier.clamp_(max=width - 1))
        shifts = (F.embedding(places, self.slopes.view(-1, size)) * surprises).sum(-1)
        return means + shifts, self.spreads.take(places).log()

    def _neighbourhood(
        self, network: ColumnNetworks, own: Columns, columns: Tensor, rows: Tensor, items: Tensor
    ) -> list[Tensor]:
        """Each neighbour's value or mean, its surprise if just drawn, and whether it is unknown."""
        steps = self.structure.steps
        width = self.means.shape[1]
        neighbours = network.neighbours[own][:, None]
        gains = network.gains.view(-1, *network.neighbours.shape)[0, own][:, None]
        their_steps = steps[self.structure.features.owners[neighbours]]
        earlier = (their_steps < steps[columns, None, None]).float()

        def read(table: Tensor, at: Tensor) -> Tensor:
            if neighbours.shape[-1] == width:
                return F.embedding(at, table)
            return table.take(at[..., None] * width + neighbours)

        surprises = read(self.surprises, rows) * (earlier * gains)
        unknown = (read(self.states, items) - earlier).clamp_(0, 1) * gains
        return [torch.addcmul(surprises, read(self.means, rows), gains), surprises, unknown]
