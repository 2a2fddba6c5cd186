"""A table's distribution, given that some of its cells lie beyond a limit.

That is evidence on the latent and on the row's other holes. So censored cells are drawn first: each
of several latents draws them within their limits, and one is chosen by how likely it found those.
"""

from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from pyroimpute.batch import Batch
from pyroimpute.kinds.table.sampler import Drawer, TableSampler
from pyroimpute.likelihoods import choose
from pyroimpute.randomness import private_generator
from pyroimpute.sampling import inference
from pyroimpute.sampling.inference import Member
from pyroimpute.sampling.sampler import member_of_draw

DRAWN = 24  # latents, for a draw
AVERAGED = 64  # for each member, for a mean or a probability


class CensoredSampler(TableSampler):
    def draw(
        self,
        values: Tensor,
        holes: Tensor,
        count: int,
        generator: Generator | None,
        latents: Tensor | None = None,
    ) -> Tensor:
        if latents is not None or not count:
            return super().draw(values, holes, count, generator, latents)
        first = int(torch.randint(len(self.members), (), generator=generator, device=self.device))
        members = (member_of_draw(self.members, first, draw) for draw in range(count))
        return torch.stack([self._draw(each, values, holes, generator) for each in members])

    def _drawer(self, values: Tensor, holes: Tensor) -> Drawer:
        return lambda member, generator: self._draw(member, values, holes, generator)

    def mean(self, values: Tensor, holes: Tensor, latents: Tensor | None = None) -> Tensor:
        if latents is not None:
            return super().mean(values, holes, latents)
        cells = self._censored(values, holes)
        drawn, weights = self._pooled_particles(values, holes, cells)
        means = (drawn * weights.softmax(0)[..., None]).sum(0)
        for place, column in enumerate(self.schema.filled):
            if column.name in self.limits:
                legal = self.book.variables[column.name].nearest(means[:, place].numpy())
                means[:, place] = torch.from_numpy(legal)
        return super().mean(*_with(values, holes, cells, means))

    def log_prob(self, values: Tensor, holes: Tensor, *sampling: Any, **named: Any) -> Tensor:
        """That of a row with no limits, over the probability of its own."""
        cells = self._censored(values, holes) & ~values.isnan().cpu()
        total = super().log_prob(values, holes, *sampling, **named)
        if not cells.any():
            return total
        plain = TableSampler(
            self.members,
            self.schema,
            self.donors,
            self.rows,
            book=self.schema.rulebook,
            limits={},
            fill_all=self.fill_all,
        )
        with torch.no_grad():
            evidence = inference.log_mean_exp(self._pooled_particles(values, holes, cells)[1])
        rows = cells.any(1).nonzero()[:, 0].to(total.device)
        own = plain.log_prob(values, holes, *sampling, **named)[rows] - evidence.to(total)
        return total.index_copy(0, rows, own.where(total[rows].isfinite(), -torch.inf))

    def _draw(
        self, member: Member, values: Tensor, holes: Tensor, generator: Generator | None
    ) -> Tensor:
        cells = self._censored(values, holes)
        drawn, weights = self._particles(member, values, holes, cells, generator, DRAWN)
        uniform = torch.rand(weights.shape[1], generator=generator, device=self.device).cpu()
        chosen = drawn[choose(weights, 0, uniform), torch.arange(len(uniform))]
        return self.encode(*_with(values, holes, cells, chosen)).draw([member], 1, generator)[0]

    def _censored(self, values: Tensor, holes: Tensor) -> Tensor:
        cells = np.zeros((self.rows, values.shape[1]), bool)
        for place, column in enumerate(self.schema.filled):
            if column.name in self.limits:
                cells[:, place] = ~np.isnan(self.limits[column.name][0])
        return torch.from_numpy(cells).repeat(len(values) // self.rows, 1) & holes.cpu()

    def _pooled_particles(
        self, values: Tensor, holes: Tensor, cells: Tensor
    ) -> tuple[Tensor, Tensor]:
        generator = private_generator(0, device=self.device)
        each = [
            self._particles(own, values, holes, cells, generator, AVERAGED) for own in self.members
        ]
        return torch.cat([drawn for drawn, _ in each]), torch.cat([weights for _, weights in each])

    def _particles(
        self,
        member: Member,
        values: Tensor,
        holes: Tensor,
        cells: Tensor,
        generator: Generator | None,
        count: int,
    ) -> tuple[Tensor, Tensor]:
        """For the rows with such `cells`: events (count, rows, columns) and log weights."""
        batch = self.encode(values.detach(), holes).batch
        marks = torch.zeros(cells.shape, dtype=torch.float64).masked_fill(~cells, torch.nan)
        wanted = ~self.schema.as_modelled(marks).isnan().to(self.device) & batch.hidden
        batch = Batch(batch.values, batch.seen, wanted, batch.context)
        batch = batch[cells.any(1).nonzero()[:, 0].to(self.device)]
        stage = member.stage
        drawn = [batch.values[:0].expand(count, -1, -1)]
        weights = [torch.zeros(count, 0)]
        at_once = inference.CELLS_AT_ONCE // (count * wanted.shape[1] * stage.likelihood.cost)
        for some in batch.split(max(1, at_once)):
            encoding = stage.encode(some)
            output = stage.decoder(
                member.latents(encoding, count, generator, shared=count == AVERAGED), encoding.skips
            )
            drawn.append(
                stage.likelihood.draw(output, some.hidden, generator).where(
                    some.hidden, some.values
                )
            )
            masses = output.chain.walk.log_mass if output.chain else torch.zeros(count * len(some))
            weights.append(masses.view(count, -1))
        return self._events(torch.cat(drawn, 1), self._constants).cpu(), torch.cat(weights, 1)


def _with(values: Tensor, holes: Tensor, cells: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Those cells taken as seen, from `rows`, which are the rows that have any."""
    filled = values.clone()
    filled[cells.to(values.device)] = rows[cells[cells.any(1)]].to(values)
    return filled, holes & ~cells.to(holes.device)
