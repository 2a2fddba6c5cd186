"""What people check before they trust a table's imputations."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pyroimpute import fitting, inference
from pyroimpute.batch import Batch
from pyroimpute.courses.table import TableCourse
from pyroimpute.imputers.table import TableImputer
from pyroimpute.randomness import private_generator
from pyroimpute.recipe import PartialSettings
from pyroimpute.schema.columns import Column, TextStyle
from pyroimpute.schema.rows import Rows
from pyroimpute.training.budget import Budget

LEVELS = (0.5, 0.8, 0.95)
MOST_ROWS = 5000
HIDDEN_SHARE, INTERVAL_DRAWS = 0.1, 99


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
    rows = Rows(schema, table, None, text)
    shown = torch.from_numpy(np.sort(random.permutation(len(rows.batch))[:MOST_ROWS]))
    observed, generator = (
        rows.numbers[:, shown.numpy()],
        private_generator(seed, device=imputer.device),
    )
    values = inference.draw(
        imputer.samplers(), rows.batch[shown].to(imputer.device), draws, generator
    )
    drawn = np.array([schema.decode(observed, each, False) for each in values.cpu().numpy()])

    holes = torch.zeros_like(rows.batch.seen)
    holes[shown] = torch.from_numpy(random.random(holes[shown].shape) < HIDDEN_SHARE)
    blind, batch = _refitted(imputer, rows.batch, holes, seed), rows.batch.hide(holes)
    batch = batch[batch.hidden.any(1)]
    rivals = inference.draw(
        blind.samplers(), batch.to(blind.device), INTERVAL_DRAWS, generator
    ).cpu()
    # Ties, as among counts and labels, are broken at random, so that every type should be uniform.
    below, equal = (
        ((rivals - batch.values) < -1e-5).sum(0),
        ((rivals - batch.values).abs() <= 1e-5).sum(0),
    )
    ranks = (below.numpy() + random.random(below.shape) * (equal.numpy() + 1)) / (
        INTERVAL_DRAWS + 1
    )
    by_column = zip(schema.modelled, ranks.T, batch.hidden.numpy().T, strict=True)
    ranked = {column.name: own[hidden] for column, own, hidden in by_column if hidden.any()}
    return TableChecks(schema.filled, observed, drawn, ranked)


def _refitted(imputer: TableImputer, rows: Batch, holes: Tensor, seed: int) -> TableImputer:
    model = imputer.model
    seen = rows.seen & ~holes
    course = TableCourse(
        imputer.schema, Batch(rows.values * seen, seen, rows.hidden), model.history[0].size
    )
    run, two = (
        fitting.Run(Budget(), seed, imputer.device, None),
        cast(PartialSettings, model.partial_settings),
    )
    latent_dim = model.full_settings.latent_dim
    return TableImputer(
        fitting.fitted(course, run, latent_dim, model.members, two.flow, two.preset)
    )
