"""Likelihoods for a family of like columns: numbers, or labels with about as many levels.

Each method takes k cells at once: their parameters (size, k), and the column of each (k,).
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from pyroimpute.likelihoods.choice import choose
from pyroimpute.schema.scale import NumberScale

FAR = 50.0  # a score beyond every column's range
FINE, STRETCH = 1 << 20, 1 << 28  # whole numbers for one score, and for one column
NARROW = 0.002  # half the interval over which a density is averaged, which keeps it finite
SHAPE_GAIN = 0.15
LOG_SCALES = (-7.0, 0.1)  # no wider than the column itself, or nearly
TICKS, NODES = 1024, 9  # for means: of each column's range, and of each Gaussian


def _keep(module: nn.Module, **arrays: np.ndarray) -> None:
    """Tables that follow from the schema, and so move with a model but are not saved."""
    for name, array in arrays.items():
        dtype = np.int64 if name == "edges" else np.float32
        module.register_buffer(name, torch.from_numpy(np.array(array, dtype)), persistent=False)


class Numbers(nn.Module):
    """A mixture of Gaussians over each number's score.

    A common value, an atom, owns an interval of scores, and its probability is the mixture's mass
    there. That gives flags, small counts and spikes at zero their right frequencies.
    """

    edges: Tensor
    atoms: Tensor
    ends: Tensor
    ticks: Tensor
    nodes: Tensor

    def __init__(self, scales: Sequence[NumberScale], components: int) -> None:
        super().__init__()
        self.columns, self.size, self.width = len(scales), 3 * components - 1, 1
        # One sorted list serves every column: each has a stretch of its own.
        edges, atoms, ends, ticks = [np.zeros(0)], [np.zeros((1, 3))], [], []
        for column, scale in enumerate(scales):
            intervals = scale.score(scale.atom_intervals).clip(-FAR, FAR)
            edges.append(np.floor(intervals.ravel() * FINE) + STRETCH * column)
            atoms.append(np.column_stack([scale.score(np.array(scale.atoms)), intervals]))
            low, high = scale.scores[0], scale.scores[-1]
            open_low, open_high = (np.any(intervals == end) for end in (-FAR, FAR))
            ends.append([low, high, -FAR if open_low else low, FAR if open_high else high])
            ticks.append(scale.shares(scale.drawn(np.linspace(low, high, TICKS))))
        nodes, weights = np.polynomial.hermite_e.hermegauss(NODES)
        _keep(
            self,
            edges=np.concatenate(edges),
            atoms=np.concatenate(atoms).T.copy(),
            ends=np.transpose(ends).copy(),
            ticks=np.concatenate(ticks),
            nodes=np.stack([nodes, weights / weights.sum()])[..., None, None],
        )

    def log_prob(self, parameters: Tensor, column: Tensor, value: Tensor) -> Tensor:
        """An atom's log probability, and elsewhere the log density of the score."""
        logits, loc, scale = self._mixture(parameters)
        is_atom, (_, low, high) = self._atom(column, value)
        low, high = low.where(is_atom, value - NARROW), high.where(is_atom, value + NARROW)
        # Mirrored into the upper tail, where erfc keeps its precision.
        reach = math.sqrt(0.5) / scale
        distance, half = ((low + high) / 2 - loc).abs(), (high - low) / 2
        mass = ((distance - half) * reach).erfc() - ((distance + half) * reach).erfc()
        total = (logits.softmax(0) * mass).sum(0) / torch.where(is_atom, 2.0, 4 * NARROW)
        return (total + 1e-20).log()

    def draw(self, parameters: Tensor, column: Tensor, generator: Generator | None) -> Tensor:
        logits, locs, scales = self._mixture(parameters)
        chosen = choose(logits, 0, generator)
        loc, scale = locs.gather(0, chosen)[0], scales.gather(0, chosen)[0]
        score = loc + scale * torch.empty_like(loc).normal_(generator=generator)
        # Reflected at the ends of the column's range, so that nothing piles up there.
        low, high = self.ends[2][column], self.ends[3][column]
        score = high - ((score - low).remainder(2 * (high - low)) - (high - low)).abs()
        is_atom, (centre, _, _) = self._atom(column, score)
        return centre.where(is_atom, score)

    def expectation(self, parameters: Tensor, column: Tensor) -> Tensor:
        """(1, k): the mean value, not score, as `NumberScale.shares` gives it."""
        logits, loc, scale = self._mixture(parameters)
        low, high = self.ends[0][column], self.ends[1][column]
        pitch = (high - low) / (TICKS - 1)
        places = ((loc - low) / pitch + 0.5 + self.nodes[0] * (scale / pitch)).clamp_(0, TICKS - 1)
        means = (self.ticks.take(places.long() + TICKS * column) * self.nodes[1]).sum(0)
        return (logits.softmax(0) * means).sum(0, keepdim=True)

    def best_guess(self, expectation: Tensor) -> Tensor:
        return expectation[..., 0]

    def _mixture(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From a location, a log scale, and three numbers for each further component.

        Those are relative to the first component, and move slowly. Free components would stray
        where rows are few, and their rare wild draws would weaken every relation in the table.
        """
        loc, log_scale, shape = parameters.split([1, 1, self.size - 2])
        logits, shifts, stretches = F.pad(SHAPE_GAIN * shape.unflatten(0, (3, -1)), (0, 0, 1, 0))
        scales = (log_scale + stretches).clamp(*LOG_SCALES).exp()
        return logits, torch.addcmul(loc, scales[:1], shifts), scales

    def _atom(self, column: Tensor, score: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        """Whether each score is in an atom's interval, and if so its centre and ends."""
        place = (score.clamp(1 - FAR, FAR - 1) * FINE).floor().long() + STRETCH * column
        passed = torch.searchsorted(self.edges, place)
        return passed & 1 == 1, self.atoms.index_select(1, (passed + 1) >> 1).unbind()


class Labels(nn.Module):
    """A softmax over each column's levels, padded to one size, round their frequencies."""

    prior: Tensor

    def __init__(self, counts: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.columns, self.size = len(counts), max(map(len, counts))
        self.width = self.size
        prior = np.full((self.size, self.columns), -1e9)
        for column, own in enumerate(counts):
            prior[: len(own), column] = np.log(np.divide(own, sum(own)))
        _keep(self, prior=prior)

    def log_prob(self, parameters: Tensor, column: Tensor, value: Tensor) -> Tensor:
        return self._logits(parameters, column).log_softmax(0).gather(0, value.long()[None])[0]

    def draw(self, parameters: Tensor, column: Tensor, generator: Generator | None) -> Tensor:
        return choose(self._logits(parameters, column), 0, generator)[0].to(parameters)

    def expectation(self, parameters: Tensor, column: Tensor) -> Tensor:
        return self._logits(parameters, column).softmax(0)

    def best_guess(self, expectation: Tensor) -> Tensor:
        return expectation.argmax(-1).to(expectation)

    def _logits(self, parameters: Tensor, column: Tensor) -> Tensor:
        return parameters + self.prior.index_select(1, column)
