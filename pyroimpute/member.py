"""One trained member's distribution over the latent: its flow, resampled by its critic."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn

from pyroimpute.stages import PartialStage
from pyroimpute.stages.critic import log_gain
from pyroimpute.stages.partial import Encoding

RIVAL_SETS = 4  # shared among the latents of one call, which keeps each estimate unbiased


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
        """(count, n, latent_dim). With `shared`, all the items use the same random numbers.

        Those come in opposite pairs, and an odd one is 0, which steadies a mean.
        """
        items, latent_dim = encoding.posterior.shape()
        shape = (self.candidates, count, 1 if shared else items)
        noise = encoding.context.new_empty((*shape, latent_dim)).normal_(generator=generator)
        if shared:
            noise[:, 1::2] = -noise[:, : count - 1 : 2]
            noise[:, count - count % 2 :] = 0
        latents = encoding.push(noise)
        if self.critic is None:
            return latents[0]
        # The first of these exponential clocks to ring is a draw from the softmax of the scores.
        clocks = noise.new_empty(shape).exponential_(generator=generator).log()
        chosen = (clocks - self.critic(latents, encoding.context)).min(0, keepdim=True).indices
        return latents.take_along_dim(chosen[..., None], 0)[0]

    def log_density(
        self, encoding: Encoding, latents: Tensor, generator: Generator | None
    ) -> Tensor:
        """At latents (count, n, latent_dim): exact, or with a critic an unbiased density's log."""
        flow = encoding.posterior.log_prob(latents)
        if self.critic is None:
            return flow
        sets = min(len(latents), RIVAL_SETS)
        rivals = encoding.draw((self.candidates - 1) * sets, generator).unflatten(0, (-1, sets))
        rival_scores = self.critic(rivals, encoding.context)[:, torch.arange(len(latents)) % sets]
        return flow + log_gain(self.critic(latents, encoding.context), rival_scores)
