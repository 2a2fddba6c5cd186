"""One trained member's distribution over the latent: its flow, resampled by its critic."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn

from pyroimpute.batch import Batch
from pyroimpute.stages import PartialStage
from pyroimpute.stages.critic import log_gain
from pyroimpute.stages.partial import Encoding

RIVAL_SETS = 4  # shared among the latents of one call, which keeps each estimate unbiased


def standard_noise(
    encoding: Encoding, shape: tuple[int, ...], generator: Generator | None, shared: bool
) -> Tensor:
    """(*shape, n, latent_dim). With `shared`, all the items use the same random numbers.

    Those come in opposite pairs, and an odd one is 0, which steadies a mean.
    """
    (items, latent_dim), count = encoding.posterior.shape(), shape[-1]
    noise = encoding.context.new_empty((*shape, 1 if shared else items, latent_dim))
    noise.normal_(generator=generator)
    if shared:
        noise[..., 1::2, :, :] = -noise[..., : count - 1 : 2, :, :]
        noise[..., count - count % 2 :, :, :] = 0
    return noise


@dataclass(frozen=True)
class Member:
    """A critic chooses each latent from that many `candidates`. Without one, it is the flow's."""

    stage: PartialStage
    critic: nn.Module | None = None
    candidates: int = 1
    rounds: int = 1
    mean_latents: int = 64

    def latents(
        self, encoding: Encoding, count: int, generator: Generator | None, shared: bool = False
    ) -> Tensor:
        """(count, n, latent_dim). `shared` is as for `standard_noise`."""
        noise = standard_noise(encoding, (self.candidates, count), generator, shared)
        latents = encoding.push(noise)
        if self.critic is None:
            return latents[0]
        # The first of these exponential clocks to ring is a draw from the softmax of the scores.
        clocks = noise.new_empty(noise.shape[:-1]).exponential_(generator=generator).log()
        chosen = (clocks - self.critic(latents, encoding.context)).min(0, keepdim=True).indices
        return latents.take_along_dim(chosen[..., None], 0)[0]

    def log_gain(self, encoding: Encoding, latents: Tensor, generator: Generator | None) -> Tensor:
        """What the critic adds to the flow's log density. Its exponential is unbiased."""
        if self.critic is None:
            return latents.new_zeros(())
        sets = min(len(latents), RIVAL_SETS)
        rivals = encoding.draw((self.candidates - 1) * sets, generator).unflatten(0, (-1, sets))
        rival_scores = self.critic(rivals, encoding.context)[:, torch.arange(len(latents)) % sets]
        return log_gain(self.critic(latents, encoding.context), rival_scores)

    def in_rounds(self, batch: Batch) -> list[Batch]:
        """The batch as each round meets it: that round's cells hidden, and earlier ones seen."""
        if self.rounds == 1:
            return [batch]
        turns = self.stage.likelihood.turns(batch.hidden, self.rounds)
        return [
            Batch(
                batch.values,
                batch.seen | (batch.hidden & (turns < turn)),
                batch.hidden & (turns == turn),
            )
            for turn in range(self.rounds)
        ]
