"""Several members trained as one stage, which on small networks costs little more than one."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from pyroimpute.randomness import private_generator
from pyroimpute.stages import PartialStage
from pyroimpute.training.loader import MAX_HELD_OUT

BALANCED_MEMBERS = 4  # fewer would be left too little room to differ


def resampled(total: int, ensemble_size: int, at_least: int, seed: int) -> tuple[Tensor, Tensor]:
    """For each member, a Bayesian bootstrap of the items, and a fold of its own to validate on.

    A sample lists each item about in proportion to its random weight, in random order. The
    bootstrap is balanced: every item has the same weight over all the members, so their mixture
    has none of the bootstrap's noise.
    """
    generator = private_generator(seed)
    fold = min(max(1, total // 10), MAX_HELD_OUT)
    order = torch.randperm(total, generator=generator)
    held_out = order[torch.arange(ensemble_size * fold).view(ensemble_size, fold) % total]
    weights = torch.empty(ensemble_size, total, dtype=torch.float64).exponential_(
        generator=generator
    )
    weights.scatter_(1, held_out, 0)
    if ensemble_size >= BALANCED_MEMBERS:
        weights /= weights.sum(0)
    rising = weights.cumsum(1)
    count = max(total, at_least, min(4 * total, 10_000))
    places = (torch.randperm(count, generator=generator) + 0.5).double() / count
    return torch.searchsorted(rising, places * rising[:, -1:]), held_out


class StackedLinear(nn.Linear):
    """Takes (n, features), where the n items are one member's after another's."""

    def forward(self, features: Tensor) -> Tensor:
        grouped = features.reshape(len(self.weight), -1, features.shape[-1])
        if self.bias is None:
            output = grouped.bmm(self.weight.mT)
        else:
            output = torch.baddbmm(self.bias[:, None], grouped, self.weight.mT)
        return output.view(*features.shape[:-1], -1)


def _weights(stage: nn.Module) -> list[Tensor]:
    return [each for each in stage.state_dict(keep_vars=True).values() if each.is_floating_point()]


@contextmanager
def stacked(members: Sequence[PartialStage]) -> Iterator[PartialStage]:
    """A stage with the members along the first axis of every weight. They get its result.

    The members must share a stage one, and have all their parameters in linear layers.
    """
    first = members[0]
    stack = copy.deepcopy(first, {id(part): part for part in (first.full, first.likelihood)})
    for module in stack.modules():
        if isinstance(module, nn.Linear):
            module.__class__ = StackedLinear
    groups = list(zip(_weights(stack), *map(_weights, members), strict=True))
    for together, *apart in groups:
        together.data = torch.stack(apart).detach()
    yield stack
    for member in members:  # whole numbers, which the members share
        for own, shared in zip(
            member.state_dict().values(), stack.state_dict().values(), strict=True
        ):
            if not own.is_floating_point():
                own.copy_(shared)
    for together, *apart in groups:
        for own, trained in zip(apart, together.data, strict=True):
            own.data.copy_(trained)
