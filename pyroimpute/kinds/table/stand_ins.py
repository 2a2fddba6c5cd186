"""Batches of rows with stand-ins in their holes, which stage one needs and no loss scores."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor, nn

from pyroimpute import inference
from pyroimpute.batch import Batch
from pyroimpute.kinds.table.gaussian import by_cost
from pyroimpute.randomness import private_generator
from pyroimpute.stages import PartialStage
from pyroimpute.training.source import ShuffledItems

REDRAWN_AT = (0.15, 0.3, 0.5, 0.7)  # shares of the budget
FIRST_REDRAW = 50  # steps: before that the Gaussian's stand-ins are the better


@torch.no_grad()
def redrawn(stage: PartialStage, rows: Batch, members: int, seed: int) -> Tensor:
    """(members * n, columns): for each member of a stack, the rows with their holes drawn."""
    generator = private_generator(seed, device=rows.values.device)
    unfilled, values = Batch.hiding(rows.values, ~rows.seen), rows.values.repeat(members, 1, 1)
    order = by_cost(unfilled.seen, unfilled.hidden)
    cells = members * rows.values.shape[1] * stage.likelihood.cost
    for some in order.split(max(1, inference.CELLS_AT_ONCE // cells)) if len(order) else ():
        batch = unfilled[some.repeat(members)]
        encoding = stage.encode(batch)
        output = stage.decoder(encoding.draw(1, generator)[0], encoding.skips)
        drawn = stage.likelihood.draw(output, batch.hidden, generator)
        values[:, some] = drawn.where(batch.hidden, batch.values).unflatten(0, (members, -1))
    return values.flatten(0, 1)


class RowSource(ShuffledItems, nn.Module):
    """Each member has stand-ins of its own, and draws them afresh a few times as it learns.

    That is stochastic EM. With the Gaussian's stand-ins throughout, the flow would learn that rows
    with holes are Gaussian.
    """

    stage: PartialStage
    stand_ins: Tensor
    revisions: Tensor

    def __init__(
        self,
        stage: PartialStage,
        rows: Batch,
        values: Tensor,
        batch_size: int,
        seed: int,
        holes: Callable[[int, Generator], Tensor],
        split: tuple[Tensor, Tensor],
    ) -> None:
        nn.Module.__init__(self)
        self.members, self.rows = len(split[0]), rows.to(values.device)
        starts = len(rows) * torch.arange(self.members)[:, None]
        seen = self.rows.seen.repeat(self.members, 1)
        self.own = Batch(values, seen, torch.zeros_like(seen))
        ShuffledItems.__init__(
            self, self.own, batch_size, seed, holes, (split[0] + starts, split[1] + starts)
        )
        self.__dict__["stage"] = stage  # not part of this module's state
        self.register_buffer("stand_ins", values[~seen])
        self.register_buffer("revisions", torch.zeros((), dtype=torch.long))
        self.register_load_state_dict_post_hook(lambda module, _: module._put_stand_ins())

    def revise(self, step: int, share_spent: float) -> None:
        due = sum(share <= share_spent for share in REDRAWN_AT)
        if due > self.revisions and step >= FIRST_REDRAW:
            self.revisions.fill_(due)
            values = redrawn(self.stage, self.rows, self.members, self.seed + step)
            self.stand_ins = values[~self.own.seen]
            self._put_stand_ins()

    def _put_stand_ins(self) -> None:
        self.own.values[~self.own.seen] = self.stand_ins
