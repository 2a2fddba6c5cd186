"""Batches of rows: the holes to train on, and stand-ins for the rows' own, which no loss scores."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from pyroimpute.batch import Batch
from pyroimpute.kinds.table.gaussian import by_cost
from pyroimpute.randomness import private_generator, uniform
from pyroimpute.sampling import inference
from pyroimpute.stages import PartialStage
from pyroimpute.training.loader import Loader

LEAST_ROW_HOLES = 0.25
REDRAWN_AT = (0.15, 0.3, 0.5, 0.7)  # shares of the budget
FIRST_REDRAW = 50  # steps: before that the Gaussian's stand-ins are the better


def row_holes(missing: Tensor) -> Callable[[int, Generator], Tensor]:
    """For a table with these holes of its own, a source of holes (count, columns) to train on.

    Half the rows get another row's, so that the model practises what it will meet. Most others lose
    a few cells. A few lose any share, or all, so that the model can fill and score any row.
    """
    shares = missing.float().mean(0)
    patterns = missing[missing.any(1)]
    weights = shares.sqrt() + 0.1

    def holes(count: int, generator: Generator) -> Tensor:
        own = weights.to(generator.device)
        rate, way, choice = uniform(generator, 3, count, 1)
        usual = ((0.08 + 0.34 * rate) * own / own.mean()).clamp(max=0.75)
        hidden = uniform(generator, count, len(own)) < usual.where(way > 0.1, 1.5 * rate)
        if len(patterns):
            copied = patterns[(choice[:, 0] * len(patterns)).long().to(patterns.device)]
            copied = copied.to(hidden.device)
            # Where holes are few, a column would get too little practice from those alone.
            lacking = (LEAST_ROW_HOLES - copied.float().mean(1, keepdim=True)) * own / own.mean()
            hidden = hidden.where(
                way < 0.5, copied | (uniform(generator, count, len(own)) < lacking)
            )
        # A row with nothing hidden would teach nothing.
        one = torch.multinomial(own, count, replacement=True, generator=generator)
        return hidden | (F.one_hot(one, len(own)).bool() & ~hidden.any(1, keepdim=True))

    return holes


@torch.no_grad()
def redrawn(stage: PartialStage, rows: Batch, ensemble_size: int, seed: int) -> Tensor:
    """(members * n, columns): for each member of a stack, the rows with their holes drawn."""
    generator = private_generator(seed, device=rows.values.device)
    unfilled = Batch.hiding(rows.values, ~rows.seen)
    values = rows.values.repeat(ensemble_size, 1, 1)
    order = by_cost(unfilled.seen, unfilled.hidden)
    cells = ensemble_size * rows.values.shape[1] * stage.likelihood.cost
    for some in order.split(max(1, inference.CELLS_AT_ONCE // cells)) if len(order) else ():
        batch = unfilled[some.repeat(ensemble_size)]
        encoding = stage.encode(batch)
        output = stage.decoder(encoding.draw(1, generator)[0], encoding.skips)
        drawn = stage.likelihood.draw(output, batch.hidden, generator)
        values[:, some] = drawn.where(batch.hidden, batch.values).unflatten(0, (ensemble_size, -1))
    return values.flatten(0, 1)


class RowLoader(Loader, nn.Module):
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
        self.ensemble_size = len(split[0])
        self.rows = rows.to(values.device)
        starts = len(rows) * torch.arange(self.ensemble_size)[:, None]
        seen = self.rows.seen.repeat(self.ensemble_size, 1)
        self.own = Batch(values, seen, torch.zeros_like(seen))
        Loader.__init__(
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
            values = redrawn(self.stage, self.rows, self.ensemble_size, self.seed + step)
            self.stand_ins = values[~self.own.seen]
            self._put_stand_ins()

    def _put_stand_ins(self) -> None:
        self.own.values[~self.own.seen] = self.stand_ins
