"""An addition to the paper: a critic that resamples among several latents from the flow.

A flow is continuous, so it leaves some mass between modes, where draws look like nothing real.
The critic learns log p(z | seen) - log q(z | seen) by telling stage one's z from the flow's. To
choose among K candidates by its scores is then importance resampling towards the true p(z | seen)
(Lawson et al., 2019, "Energy-inspired models").
"""

import math

import pyro
import torch
from pyro.infer import Trace_ELBO
from torch import Tensor, nn

from pyroimpute.batch import Batch
from pyroimpute.layers import dense_block, zeroed
from pyroimpute.stages.partial import PartialStage
from pyroimpute.stages.sites import register

TRAINING_RIVALS = 7


def log_gain(scores: Tensor, rivals: Tensor) -> Tensor:
    """The log of the factor by which resampling changes the flow's density at a latent.

    `rivals` holds the scores of K - 1 fresh candidates, (K - 1, *scores.shape). The factor itself
    is estimated without bias.
    """
    return scores - torch.cat([scores[None], rivals]).logsumexp(0) + math.log(1 + len(rivals))


class CriticStage(nn.Module):
    """Train with `SVI(stage.model, stage.guide, optimiser, Trace_ELBO())`, after stage two.

    `network(latent, context)` scores latents (..., n, latent_dim) as (..., n). `partial` is only
    read.
    """

    partial: PartialStage

    def __init__(self, partial: PartialStage, network: nn.Module) -> None:
        super().__init__()
        self.__dict__["partial"] = partial  # out of reach of parameters() and of any optimiser
        self.network = network
        self.loss = Trace_ELBO()
        self.term_weights = {"gain": -1.0}

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        """The nats that resampling adds to the log density of the true latent, shaped (n,)."""
        with torch.no_grad():
            encoding = self.partial.encode(batch)
            truth = self.partial.full.posterior(batch.values).sample((1,))
            latents = torch.cat([truth, encoding.draw(TRAINING_RIVALS, None)])
        scores = self.network(latents, encoding.context)
        return {"gain": log_gain(scores[0], scores[1:])}

    def model(self, batch: Batch) -> None:
        register("critic", self.network)
        with pyro.plate("items", len(batch)):
            pyro.factor("gain", self.terms(batch)["gain"])

    def guide(self, batch: Batch) -> None:
        """The model has no latent site."""


class Critic(nn.Module):
    """It sees only latents, and so serves every kind of data."""

    def __init__(self, latent_dim: int, context_dim: int, hidden: int) -> None:
        super().__init__()
        self.from_latent = nn.Linear(latent_dim, hidden)
        self.from_context = zeroed(nn.Linear(context_dim, hidden, bias=False))
        # No last bias: only differences between scores count.
        score = zeroed(nn.Linear(hidden, 1, bias=False))
        self.network = nn.Sequential(dense_block(hidden), dense_block(hidden), nn.SiLU(), score)

    def forward(self, latent: Tensor, context: Tensor) -> Tensor:
        return self.network(self.from_latent(latent) + self.from_context(context)).squeeze(-1)
