"""The likelihood of a table's row: numbers first, then labels by their number of levels."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, ClassVar, NamedTuple, cast

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Generator, Tensor, nn

from pyroimpute.likelihoods.base import Likelihood
from pyroimpute.likelihoods.columns import Labels, Numbers
from pyroimpute.schema.scale import NumberScale

Family = Numbers | Labels


class RowOutput(NamedTuple):
    parts: Sequence[Tensor]  # for each family, (..., n, columns * size)
    guess: Tensor | None  # (n, numbers), added to the numbers' locations


class RowLikelihood(Likelihood):
    """Works on the wanted cells alone, which are usually a small share of a row."""

    continuous = False

    def __init__(
        self, scales: Sequence[NumberScale], counts: Sequence[Sequence[int]], components: int
    ) -> None:
        super().__init__()
        alike = groupby(counts, lambda own: math.ceil(math.log(len(own), 8)))
        numbers = [Numbers(scales, components)] if scales else []
        self.parts = nn.ModuleList([*numbers, *(Labels(list(group)) for _, group in alike)])
        self.families = cast(list[Family], list(self.parts))
        self.columns = [family.columns for family in self.families]

    def distribution(self, output: RowOutput) -> "_Cells":
        return _Cells(self, output, None)

    def log_prob(self, output: RowOutput, wanted: Tensor, values: Tensor) -> Tensor:
        shape = (*output.parts[0].shape[:-1], -1)
        own = iter(values.expand(shape).split(self.columns, -1))
        return self._each(
            output, wanted, lambda family, *cells, at: family.log_prob(*cells, next(own).take(at))
        )

    def draw(self, output: RowOutput, wanted: Tensor, generator: Generator | None) -> Tensor:
        return self._each(output, wanted, lambda family, *cells, at: family.draw(*cells, generator))

    def expectation(self, output: RowOutput, wanted: Tensor) -> Tensor:
        return self._each(output, wanted, lambda family, *cells, at: family.expectation(*cells))

    def best_guess(self, expectation: Tensor) -> Tensor:
        parts = expectation.split([each.columns * each.width for each in self.families], -1)
        return torch.cat(
            [
                family.best_guess(part.unflatten(-1, (family.columns, -1)))
                for family, part in zip(self.families, parts, strict=True)
            ],
            -1,
        )

    def _each(self, output: RowOutput, wanted: Tensor, job: Callable[..., Tensor]) -> Tensor:
        """The job's results for the wanted cells, laid out in rows, with zeros elsewhere."""
        rows, results = output.parts[0].shape[:-1], []
        marks = wanted.expand(*rows, -1).split(self.columns, -1)
        for family, part, marked in zip(self.families, output.parts, marks, strict=True):
            at = marked.reshape(-1).nonzero()[:, 0]
            parameters = part.reshape(-1, family.size).index_select(0, at).T.contiguous()
            if output.guess is not None and isinstance(family, Numbers):
                parameters[0] += output.guess.expand(marked.shape).take(at)
            found = torch.atleast_2d(job(family, parameters, at % family.columns, at=at)).T
            spread = found.new_zeros((marked.numel(), found.shape[1])).index_copy_(0, at, found)
            results.append(spread.view(*rows, -1))
        return torch.cat(results, -1)


class _Cells(TorchDistribution):
    """A row's cells, whose mask saves the work that it discards."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real

    def __init__(self, likelihood: RowLikelihood, output: RowOutput, scored: Tensor | None) -> None:
        shape = torch.Size([*output.parts[0].shape[:-1], sum(likelihood.columns)])
        super().__init__(shape, validate_args=False)
        self.likelihood, self.output, self.scored = likelihood, output, scored

    def mask(self, mask: Tensor) -> "_Cells":
        return _Cells(self.likelihood, self.output, mask)

    def log_prob(self, value: Tensor) -> Tensor:
        scored = torch.ones_like(value, dtype=torch.bool) if self.scored is None else self.scored
        return self.likelihood.log_prob(self.output, scored, value)
