"""The rules' part in a chain of draws: each ruled cell's distribution, given those before it."""

import numpy as np
import torch
from torch import Tensor

from pyroimpute.kinds.table.rules.restricted import Allowed
from pyroimpute.kinds.table.rules.rulebook import Regions


class Walk:
    """The rows are so many `copies` of those of `regions`. Further copies go the way of these."""

    def __init__(self, regions: Regions, copies: int) -> None:
        self.regions = regions[np.tile(np.arange(len(regions)), copies)]
        self.columns = regions.book.homes.keys()
        self.log_mass = torch.zeros(len(self.regions))  # that restricting numbers has kept

    def allowed(self, column: int, rows: Tensor) -> Allowed:
        own, places = np.unique(rows.cpu().numpy() % len(self.regions), return_inverse=True)
        region, index = self.regions.home(column)
        variable = region.system.variables[index]
        pieces = self.regions.pieces(column, own)
        return Allowed.of(pieces, variable, *region.interval(index, own)).to(places, rows.device)

    @torch.no_grad()
    def fix(self, column: int, rows: Tensor, values: Tensor) -> None:
        first = rows < len(self.regions)
        self.regions.fix(column, rows[first].cpu().numpy(), values[first].cpu().numpy())
