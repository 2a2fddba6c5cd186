"""What people check before they trust a table's imputations."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pyroimpute import fitting
from pyroimpute.courses.table import TableCourse
from pyroimpute.imputers.table import TableImputer
from pyroimpute.kinds.table.sampler import TableSampler
from pyroimpute.randomness import private_generator
from pyroimpute.recipe import PartialSettings
from pyroimpute.schema.columns import Column, TextStyle
from pyroimpute.schema.rows import Rows
from pyroimpute.training.budget import Budget

LEVELS = (0.5, 0.8, 0.95)
MOST_ROWS = 5000
HIDDEN_SHARE, INTERVAL_DRAWS, LOTS = 0.1, 100, 10


@dataclass(frozen=True)
class TableChecks:
    columns: list[Column]
    observed: np.ndarray  # (columns, rows), NaN in the holes
    drawn: np.ndarray  # (draws, columns, rows)
    ranks: dict[str, np.ndarray]  # by column, where each hidden truth fell among its draws, 0 to 1

    @property
    def hidden_cells(self) -> int:
        return sum(map(len, self.ranks.values()))

    @property
    def coverage(self) -> dict[float, float]:
        """How often central intervals of each level held the truth."""
        return coverage_of(np.concatenate(list(self.ranks.values()))) if self.ranks else {}


def coverage_of(ranks: np.ndarray) -> dict[float, float]:
    return {level: float(np.mean(np.abs(ranks - 0.5) <= level / 2)) for level in LEVELS}


@torch.no_grad()
def table_checks(
    imputer: TableImputer, table: Any, draws: int = 5, seed: int = 0, text: TextStyle | None = None
) -> TableChecks:
    """Intervals are tested with a second model, fitted without the cells that are hidden.

    `imputer` may have learnt those very cells, and would then look better than it is.
    """
    schema, random = imputer.schema, np.random.default_rng(seed)
    events = Rows(schema, table, None, text).events
    shown = torch.from_numpy(np.sort(random.permutation(len(events))[:MOST_ROWS]))
    observed, generator = events[shown], private_generator(seed, device=imputer.device)
    sampler = TableSampler(imputer.samplers(), schema)
    drawn = sampler.draw(observed, observed.isnan(), draws, generator)

    # A copy is hidden with its source, which it would give away.
    chosen = torch.from_numpy(random.random((len(shown), len(schema.modelled))) < HIDDEN_SHARE)
    places = [origin or 0 for origin in schema.origins]
    hidden = chosen[:, places] & ~observed.isnan()
    blinded = events.index_copy(0, shown, observed.masked_fill(hidden, torch.nan))
    sampler = TableSampler(_refitted(imputer, blinded, seed).samplers(), schema)
    holed, truth = blinded[shown], observed[hidden]
    rivals = torch.cat(
        [
            sampler.draw(holed, holed.isnan(), INTERVAL_DRAWS // LOTS, generator)[:, hidden]
            for _ in range(LOTS)
        ]
    )
    # Ties, as among counts and labels, are broken at random, so that every type should be uniform.
    below, equal = (rivals < truth).sum(0).numpy(), (rivals == truth).sum(0).numpy()
    ranks = (below + random.random(len(truth)) * (equal + 1)) / (INTERVAL_DRAWS + 1)
    owners = hidden.nonzero()[:, 1].numpy()
    ranked = {
        column.name: ranks[owners == place]
        for place, column in enumerate(schema.filled)
        if column.role == "modelled" and place in owners
    }
    return TableChecks(schema.filled, observed.numpy().T, drawn.mT.numpy(), ranked)


def _refitted(imputer: TableImputer, events: Tensor, seed: int) -> TableImputer:
    model = imputer.model
    course = TableCourse(imputer.schema, events, model.history[0].size)
    run, two = (
        fitting.Run(Budget(), seed, imputer.device, None),
        cast(PartialSettings, model.partial_settings),
    )
    latent_dim = model.full_settings.latent_dim
    return TableImputer(
        fitting.fitted(course, run, latent_dim, model.members, two.flow, two.preset)
    )
