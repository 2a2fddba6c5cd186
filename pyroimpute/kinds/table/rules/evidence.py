"""The rows that rules are sought in, and whether chance could have kept a rule in them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtr

from pyroimpute.kinds.table.rules.parser import Parsed
from pyroimpute.kinds.table.rules.variables import Variable

FALSE_ALARMS = 0.002  # the share of tables without rules that may get one, of each kind


@dataclass(frozen=True)
class Sample:
    variables: Mapping[str, Variable]  # in the table's order
    columns: Mapping[str, np.ndarray]  # with NaN in the holes
    censored: frozenset[str]  # columns whose holes are not all empty

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def thinned(self, most: int) -> "Sample":
        if len(self) <= most:
            return self
        rows = np.random.default_rng(0).choice(len(self), most, replace=False)
        return replace(self, columns={name: each[rows] for name, each in self.columns.items()})

    def matrix(self, names: list[str]) -> np.ndarray:
        """(names, rows)"""
        return np.array([self.columns[name] for name in names]).reshape(len(names), len(self))

    def whole(self, *names: str) -> np.ndarray:
        """The same, of the rows that have all of them."""
        matrix = self.matrix(list(names))
        return matrix[:, ~np.isnan(matrix).any(0)]


@np.errstate(all="ignore")
def kept(parsed: Parsed, values: np.ndarray, loose: bool = False) -> np.ndarray:
    """Which rows of values, (the rule's names, rows), keep it."""
    box = {name: (own, own) for name, own in zip(parsed.names, values, strict=True)}
    return np.broadcast_to(parsed.condition.narrow(box, np.bool_(loose)), values.shape[1:])


def typos(rows: float, share: float = 0.02) -> int:
    """How many of so many rows may be mistyped."""
    return int(min(share * rows + 0.5, 25 * share * math.sqrt(rows) + 1))


def beyond_chance(rows: int, broken: int, chance: float, tried: float) -> bool:
    """`chance` is that of a row's keeping the rule if it were none, among so many `tried`."""
    return broken < rows and bdtr(broken, rows, 1 - chance) * tried < FALSE_ALARMS
