"""Rules that share columns, and what they leave possible in each row.

Cells are filled one at a time. Before each, the rules narrow every cell's interval until they have
no more to say. The cell is then drawn from its own, and a cell with one value left is computed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pyroimpute.kinds.table.rules.parser import Parsed
from pyroimpute.kinds.table.rules.rule import Rule
from pyroimpute.kinds.table.rules.variables import Interval, Variable

TIGHT, LOOSE, DROPPED = range(3)  # how a row keeps a rule
MOST_SWEEPS = 100
MOST_BRANCHINGS = 500
LEAST_PROGRESS = 0.999  # of an interval's width
CELLS_AT_ONCE = 1 << 21


class Pieces(NamedTuple):
    """For each of k cells, intervals (k, pieces) that it may lie in, and their log weights."""

    low: np.ndarray
    high: np.ndarray
    weights: np.ndarray  # -inf for a piece that is ruled out
    values: np.ndarray | None  # (pieces,): the one value of each, or in a tail its nearest


class System:
    """`variables` are in the order in which they are best filled."""

    def __init__(self, variables: Sequence[Variable], rules: Sequence[tuple[Rule, Parsed]]) -> None:
        self.variables = variables
        self.rules = [rule for rule, _ in rules]
        self.conditions = [parsed.condition for _, parsed in rules]
        self.index = {each.name: index for index, each in enumerate(variables)}
        self.members = [[self.index[name] for name in parsed.names] for _, parsed in rules]
        self.rules_of = [
            [rule for rule, members in enumerate(self.members) if index in members]
            for index in range(len(variables))
        ]
        self.results = [parsed.result if rule.approximate else None for rule, parsed in rules]
        self.has_equations = any(parsed.is_equation for _, parsed in rules)
        self.factors = frozenset[str]().union(*(parsed.factors for _, parsed in rules))

    def region(self, known: np.ndarray, lenient: bool = False) -> "Region":
        """From bounds (2, variables, n) that are NaN where nothing is known.

        A row whose own cells break a rule is let off it. `lenient` allows for any rounding.
        """
        usual = self._within(known, "widest" if lenient else "usual", lenient)
        if not len(rows := np.flatnonzero(~usual.narrow())):
            return usual
        region = self._within(known[..., rows], "widest", lenient)
        region.modes[:] = DROPPED
        for index, rule in enumerate(self.rules):
            for mode in [TIGHT, LOOSE][lenient:] if rule.rounded else [TIGHT]:
                waiting = np.flatnonzero(region.modes[index] == DROPPED)
                trial = region[waiting]
                trial.modes[index] = mode
                kept = trial.narrow([index])
                region[waiting[kept]] = trial[kept]
        if not lenient:
            trial = self._within(known[..., rows], "usual", lenient)
            trial.modes[:] = region.modes
            kept = trial.narrow()
            region[kept] = trial[kept]
        usual[rows] = region
        return usual

    def _within(self, known: np.ndarray, limits: str, loose: bool) -> "Region":
        bounds = known.copy()
        for variable, (low, high) in zip(self.variables, bounds.swapaxes(0, 1), strict=True):
            least, most = getattr(variable, limits)
            seen = low == high
            low[seen] = high[seen] = variable.tidied(low[seen])
            # A censored cell's own limit goes before the column's.
            least = np.where(high < least, high, np.fmax(low, least))
            most = np.where(low > most, low, np.fmin(high, most))
            low[~seen], high[~seen] = variable.inwards(least[~seen], most[~seen])
        modes = np.array([loose and rule.rounded for rule in self.rules], np.int8)
        return Region(self, bounds, modes[:, None].repeat(known.shape[-1], 1))


@dataclass
class Region:
    system: System
    bounds: np.ndarray  # (2, variables, n)
    modes: np.ndarray  # (rules, n)

    def __len__(self) -> int:
        return self.bounds.shape[-1]

    def __getitem__(self, rows: np.ndarray) -> "Region":
        return Region(self.system, self.bounds[..., rows], self.modes[:, rows])

    def __setitem__(self, rows: np.ndarray, other: "Region") -> None:
        self.bounds[..., rows] = other.bounds
        self.modes[:, rows] = other.modes

    @np.errstate(all="ignore")
    def narrow(self, rules: Any = slice(None), rows: Any = slice(None)) -> np.ndarray:
        """Applies those rules, and then any whose cells they change. Gives the possible rows."""
        possible = np.ones(len(self), bool)
        marked = np.zeros(len(self), bool)
        marked[rows] = True
        due = dict.fromkeys(np.arange(len(self.modes))[rules].tolist(), marked)
        for _ in range(MOST_SWEEPS * len(self.modes)):
            if not due:
                break
            marked = due.pop(rule := next(iter(due)))
            if not len(own := np.flatnonzero(marked & possible & (self.modes[rule] != DROPPED))):
                continue
            possible[own], changes = self._apply(rule, own)
            for index, changed in changes.items():
                for other in self.system.rules_of[index]:
                    due[other] = due[other].copy() if other in due else np.zeros(len(self), bool)
                    due[other][changed] = True
        return possible

    def _apply(self, rule: int, rows: np.ndarray) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Whether each row is still possible, and by variable the rows that it narrowed in."""
        variables = {index: self.system.variables[index] for index in self.system.members[rule]}
        before = {each.name: self.interval(index, rows) for index, each in variables.items()}
        box = dict(before)
        loose = self.modes[rule, rows] == LOOSE
        if result := self.system.results[rule]:
            for name, (low, high) in before.items():
                loose |= (low < high) != (name == result)
        possible = self.system.conditions[rule].narrow(box, loose)
        after = {}
        for index, variable in variables.items():
            low, high = before[variable.name]
            if (own := low < high).any():
                least, most = variable.inwards(*box[variable.name])
                after[index] = np.where(own, least, low), np.where(own, most, high)
                possible = possible & (after[index][0] <= after[index][1]) & (least < np.inf)
        changes = {}
        for index, (least, most) in after.items():
            low, high = before[variables[index].name]
            closed = (np.isinf(low) > np.isinf(least)) | (np.isinf(high) > np.isinf(most))
            shrunk = most - least < LEAST_PROGRESS * (high - low)
            moved = np.isinf(high - low) & ((least > low) | (most < high))
            self.bounds[:, index, rows] = np.where(possible, [least, most], [low, high])
            if (changed := possible & (closed | shrunk | moved)).any():
                changes[index] = rows[changed]
        return possible, changes

    def interval(self, index: int, rows: Any = slice(None)) -> Interval:
        return self.bounds[0, index, rows], self.bounds[1, index, rows]

    def put(self, index: int, rows: Any, low: Any, high: Any) -> np.ndarray:
        """Sets a variable's interval, and narrows the rest. Gives the possible rows."""
        self.bounds[0, index, rows] = low
        self.bounds[1, index, rows] = high
        return self.narrow(self.system.rules_of[index], rows)

    @np.errstate(invalid="ignore")
    def settled(self) -> np.ndarray:
        """(variables, n): the value of each cell that has only one left, and NaN."""
        return np.array(
            [
                np.where(variable.is_settled(low, high), low + (high - low) / 2, np.nan)
                for variable, low, high in zip(self.system.variables, *self.bounds, strict=True)
            ]
        )

    def pieces(self, index: int, rows: np.ndarray) -> Pieces:
        """Where a variable has few values, each is tried, to see whether the row could go on."""
        variable = self.system.variables[index]
        low, high = (each[:, None] for each in self.interval(index, rows))
        values = variable.candidates
        if values is None or not (variable.is_closed or variable.name in self.system.factors):
            return Pieces(low, high, np.zeros_like(low), None)
        lows, highs = values.copy(), values.copy()
        if not variable.is_closed:
            lows[0], highs[-1] = -np.inf, np.inf
        lows, highs = np.maximum(low, lows), np.minimum(high, highs)
        possible = lows <= highs
        if self.system.rules_of[index] and len(some := np.flatnonzero(possible.sum(1) > 1)):
            region = self[rows[some]]
            states = np.vstack([*region.bounds, region.modes]).T
            keys = np.ascontiguousarray(states).view(f"V{states[0].nbytes}")[:, 0]
            _, first, alike = np.unique(keys, return_index=True, return_inverse=True)
            onward = possible[some[first]]
            cells = np.argwhere(onward)
            for part in np.array_split(cells, 1 + len(cells) * len(states[0]) // CELLS_AT_ONCE):
                own = some[first[part[:, 0]]], part[:, 1]
                trial = region[first[part[:, 0]]]
                onward[tuple(part.T)] = trial.put(index, slice(None), lows[own], highs[own])
            # In a dead end, the search at the end will mend the row.
            possible[some] = np.where(onward.any(1)[:, None], onward, possible[some[first]])[alike]
        return Pieces(lows, highs, np.where(possible, 0, -np.inf), values)

    def keeps(self, values: np.ndarray) -> np.ndarray:
        """Whether rows of values, (variables, n), lie within it. A NaN may be anything."""
        trial = self[np.arange(len(self))]
        inside = np.ones(len(self), bool)
        pairs = zip(self.system.variables, values, *trial.bounds, strict=True)
        for variable, own, low, high in pairs:
            own = variable.tidied(own)
            slack = 1e-9 * np.abs(own) * (not variable.step)
            inside &= ~((own < low - slack) | (own > high + slack))
            given = ~np.isnan(own)
            low[given] = high[given] = own[given]
        return inside & trial.narrow()

    @np.errstate(invalid="ignore")
    def closest(
        self, index: int, rows: np.ndarray, wanted: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        """A variable's possible value that is nearest to `wanted`, or has the best log weight."""
        variable = self.system.variables[index]
        pieces = self.pieces(index, rows)
        wanted = variable.nearest(wanted[:, None])
        options = wanted.clip(pieces.low, pieces.high)
        merits = -np.abs(options - wanted) if weights is None else weights.clip(min=-1e9)
        best = options[np.arange(len(rows)), (merits + pieces.weights).argmax(1)]
        low, high = self.interval(index, rows)
        return np.where(variable.is_settled(low, high), low + (high - low) / 2, best).clip(
            low, high
        )

    def nearest(self, wanted: np.ndarray, weights: Mapping[int, np.ndarray]) -> np.ndarray:
        """The same for all its variables, (variables, n)."""
        region = self[np.arange(len(self))]
        for index, variable in enumerate(self.system.variables):
            low, high = region.interval(index)
            if variable.place is None or not len(rows := np.flatnonzero(low < high)):
                continue
            own = weights[index][rows] if index in weights else None
            best = region.closest(index, rows, wanted[index, rows], own)
            region.put(index, rows, best, best)
        filled = [each.place is not None for each in self.system.variables]
        values = np.where(np.array(filled)[:, None], region.bounds[0], np.nan)
        stuck = np.flatnonzero(~self.keeps(values))
        for rows in np.array_split(stuck, 1 + len(stuck) * 50 * len(values) // CELLS_AT_ONCE):
            found = self[rows].search(values[:, rows])
            values[:, rows] = np.where(np.isnan(found), values[:, rows], found)
        return values

    @np.errstate(invalid="ignore")
    def search(self, wanted: np.ndarray) -> np.ndarray:
        """`nearest` by bisection, depth first, which gets out of dead ends. NaN is no solution."""
        variables = self.system.variables
        filled = np.array([each.place is not None for each in variables])[:, None]
        steps = np.array([each.step for each in variables])
        spans = np.array([np.ptp(each.reach) for each in variables])
        found = np.full(wanted.shape, np.nan)
        stack, owners = self, np.arange(len(self))
        for _ in range(MOST_BRANCHINGS):
            if not len(owners):
                break
            last = len(owners) - 1 - np.unique(owners[::-1], return_index=True)[1]
            top = stack[last]
            possible = top.narrow()
            top, own = top[possible], owners[last][possible]
            settled = top.settled()
            unsettled = np.isnan(settled) & filled
            done = ~unsettled.any(0)
            found[:, own[done]] = np.where(filled, settled[:, done], np.nan)
            below = ~np.isin(owners, own[done])
            below[last] = False
            top, own, index = top[~done], own[~done], unsettled[:, ~done].argmax(0)
            rows = np.arange(len(own))
            low, high = top.bounds[:, index, rows]
            point = wanted[index, own].clip(low, high)
            branches = []
            for ends in _branches(low, high, point, steps[index], spans[index]):
                branch = top[rows]
                branch.bounds[:, index, rows] = ends
                branches.append((branch[ends[0] <= ends[1]], own[ends[0] <= ends[1]]))
            parts = [(stack[below], owners[below]), *branches]
            bounds = np.concatenate([each.bounds for each, _ in parts], -1)
            stack = Region(self.system, bounds, np.hstack([each.modes for each, _ in parts]))
            owners = np.concatenate([each for _, each in parts])
        return found


def _branches(
    low: np.ndarray, high: np.ndarray, point: np.ndarray, step: np.ndarray, span: np.ndarray
) -> list[Interval]:
    """Parts of an interval, from the last to try to the first, which is a point on the grid."""
    apart = np.where(step > 0, step, 1e-7 * span)
    first, last = low + apart * (point == low), high - apart * (point == high)
    # From an end, the rest is halved. An open side is cut a span at a time.
    reach = np.minimum((high - low) / 2, span + np.abs(point) / 2) // apart * apart
    rising, falling = point == low, point == high
    middle = np.where(rising, first + reach - apart, np.where(falling, last - reach, point))
    inside = ~rising & ~falling
    lower = first, middle - apart * inside
    upper = middle + apart, last
    far, near = (
        (np.where(falling, a[0], b[0]), np.where(falling, a[1], b[1]))
        for a, b in ((lower, upper), (upper, lower))
    )
    return [far, near, (point, point)]
