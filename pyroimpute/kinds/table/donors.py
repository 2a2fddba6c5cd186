"""Copying a cell from a donor: another row of the table being filled, much like this one.

In a designed experiment or a list of variants, rows have twins that share exact values. Networks
would have to learn those by heart. Instead a cell's distribution is mixed with its donors' values,
each weighted by how unlikely its matches are by chance. Only the weights are in the model.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pyroimpute.batch import Batch

CANDIDATES = 24  # for each row
NEARBY_ROWS = 2500  # donors are sought in stretches of this many, so time grows as the rows do
LOOSE_MISMATCH = 0.5  # nats, in the search for candidates
UNUSED = -30.0


@dataclass(frozen=True)
class Donors:
    pool: Tensor  # (rows, columns): the table's seen values, and NaN
    rarities: Tensor  # the same shape: the surprise of sharing each value by chance, in nats
    candidates: Tensor  # (n, CANDIDATES): rows of the pool. The last, which is empty, pads them

    def __getitem__(self, items: slice | Tensor) -> "Donors":
        return replace(self, candidates=self.candidates[items])


def donors_of(batch: Batch, table: Batch | None = None, rows: Tensor | None = None) -> Donors:
    """The best matches for the seen cells of `batch`, which is those `rows` of the `table`."""
    table = batch if table is None else table
    rows = torch.arange(len(table), device=table.values.device) if rows is None else rows
    pool = table.values.detach().where(table.seen, torch.nan)
    codes = torch.empty_like(pool, dtype=torch.int32)
    rarities = torch.empty_like(pool).float()
    for column, (values, seen) in enumerate(zip(pool.T, table.seen.T, strict=True)):
        _, code, counts = values.nan_to_num(torch.inf).unique(
            return_inverse=True, return_counts=True
        )
        codes[:, column] = code
        rarities[:, column] = (seen.sum() / counts[code]).log() * seen
    candidates = rows.new_full((len(batch), CANDIDATES), len(table))
    for start in range(0, len(table), NEARBY_ROWS):
        near = slice(start, start + NEARBY_ROWS)
        items = ((rows >= start) & (rows < near.stop) & batch.hidden.any(1)).nonzero()[:, 0]
        for some in items.split(256) if len(items) else ():
            seen = batch.seen[some].float()
            own = rows[some]
            scores = -LOOSE_MISMATCH * seen @ table.seen[near].float().T
            gains = (rarities[own] + LOOSE_MISMATCH) * seen
            for mine, theirs, gain in zip(
                codes[own].T, codes[near].T.contiguous(), gains.T, strict=True
            ):
                scores.addcmul_(mine[:, None] == theirs, gain[:, None])
            useless = batch.hidden[some].float() @ table.seen[near].float().T == 0
            scores.masked_fill_(useless, -torch.inf).scatter_(1, own[:, None] - start, -torch.inf)
            best, places = scores.topk(min(CANDIDATES, scores.shape[1]))
            candidates[some, : best.shape[1]] = (places + start).where(best > 0, len(table))
    padding = (0, 0, 0, 1)
    return Donors(
        nn.functional.pad(pool, padding, value=torch.nan),
        nn.functional.pad(rarities, padding),
        candidates,
    )


class Offers(NamedTuple):
    """What the candidates offer to k cells of each of some columns."""

    values: Tensor  # (columns, k, CANDIDATES), with NaN where a donor has none
    likeness: Tensor  # (columns, k, CANDIDATES, 3 * all columns): matches, their rarity, mismatches


def offers(donors: Donors, items: Tensor, columns: Tensor, known: Tensor) -> Offers:
    """`known`, (columns, k, all columns), is each cell's row so far, with NaN elsewhere."""
    chosen = donors.candidates[items]
    theirs = donors.pool[chosen]
    mine = known[:, :, None]
    same = (theirs == mine).float()
    different = ((theirs - mine).abs() > 0).float()
    likeness = torch.cat([same, same * donors.rarities[chosen], different], -1)
    return Offers(donors.pool[chosen, columns[:, None, None]], likeness)


class DonorWeights(nn.Module):
    """For each column, a donor's log odds against the networks.

    They are linear in its likeness, and in the networks' own log probability of its value.
    """

    weights: Tensor  # (columns, 3 * columns + 2): the last two are for that, and the bias

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(columns, 3 * columns + 2))
        self.weights[:, -1] = UNUSED

    @property
    def used(self) -> Tensor:
        return self.weights[..., -1] != UNUSED

    def forward(self, columns: Tensor, offered: Offers, chances: Tensor) -> Tensor:
        """(columns, k, 1 + CANDIDATES): the log shares of the networks and of each donor."""
        return log_shares(self.weights[columns], offered.likeness, chances, self.used[columns])


def log_shares(weights: Tensor, likeness: Tensor, chances: Tensor, used: Tensor) -> Tensor:
    alike = (likeness.flatten(1, 2) @ weights[:, :-2, None]).view(chances.shape)
    odds = alike + weights[:, -2, None, None] * chances.clamp(min=-30) + weights[:, -1, None, None]
    odds = odds.masked_fill(chances.isneginf() | ~used[:, None, None], -1e4)
    return nn.functional.pad(odds, (1, 0)).log_softmax(-1)


class Trial(NamedTuple):
    """Held-out cells of one column, with what their donors offered."""

    likeness: Tensor  # (k, CANDIDATES, 3 * all columns)
    chances: Tensor  # (k, CANDIDATES): the networks' log probability of each donor's value
    right: Tensor  # (k, CANDIDATES): whether that is the truth
    own: Tensor  # (k,): the networks' log probability of the truth
