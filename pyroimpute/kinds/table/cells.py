"""The distribution of some cells in one step of the chain: the networks', mixed with donors'."""

from typing import NamedTuple, cast

import torch
from torch import Tensor

from pyroimpute.kinds.table.families import Family
from pyroimpute.kinds.table.lines import Columns
from pyroimpute.likelihoods.choice import choose


class Cells(NamedTuple):
    """The wanted cells of some like columns, each column's padded to one number, k."""

    family: Family
    own: Columns  # among the family's
    columns: Tensor  # among the row's
    rows: Tensor  # (columns, k)
    real: Tensor  # False in the padding
    parameters: Tensor  # (size, columns, k)
    copies: Tensor | None = None  # (columns, k, donors): the values that donors offer
    shares: Tensor | None = None  # (columns, k, 1 + donors): logs, of the networks' and then theirs

    def log_prob(self, values: Tensor) -> Tensor:
        own = self.family.log_prob(self.parameters, values, self.own)
        if self.copies is None or self.shares is None:
            return own
        copied = (-self.family.units[self.own, None].log().float()).where(
            self.matches(values), -1e4
        )
        terms = torch.cat([own.clamp(min=-1e30)[..., None], copied], -1) + self.shares
        return terms.logsumexp(-1).where(own.isfinite(), own)

    def draw(self, uniform: Tensor) -> Tensor:
        """`uniform` has three numbers for each cell, (3, columns, k)."""
        own = self.family.draw(self.parameters, uniform, self.own)
        if self.copies is None or self.shares is None:
            return own
        source = choose(self.shares, -1, uniform[2])
        return torch.cat([own[..., None], self.copies], -1).gather(-1, source[..., None])[..., 0]

    def expectation(self) -> Tensor:
        own = self.family.expectation(self.parameters, self.own)
        if self.copies is None or self.shares is None:
            return own
        shares = self.shares.double().softmax(-1)
        return own * shares[..., 0] + (self.family.expected(self.copies) * shares[..., 1:]).sum(-1)

    def matches(self, values: Tensor) -> Tensor:
        return (cast(Tensor, self.copies) - values[..., None]).abs() < self.family.units[
            self.own, None
        ] / 2

    def chances(self, values: Tensor) -> Tensor:
        """The networks' log probability of values (columns, k, any number). A NaN has none."""
        parameters = self.parameters.repeat_interleave(values.shape[-1], -1)
        found = self.family.log_prob(parameters, values.nan_to_num().flatten(1), self.own)
        found = found + self.family.units[self.own].log().float()
        return found.view(values.shape).masked_fill(values.isnan(), -torch.inf)

    def put(self, table: Tensor, values: Tensor) -> Tensor:
        """Adds the values to a table (rows, all columns)."""
        at = self.rows * table.shape[1] + self.columns[:, None]
        return table.put_(at, values.where(self.real, 0), accumulate=True)
