"""Stage two: from partial data to a flow over stage one's latent space, and back to data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Generator, Tensor, nn
from torch.distributions import kl_divergence

from pyroimpute.batch import Batch
from pyroimpute.flows import Flow
from pyroimpute.stages.full import FullStage
from pyroimpute.stages.sites import register, scored_cells, standard_normal

PyroModel = Callable[..., None]


@dataclass(frozen=True)
class Objective:
    """By default the decoder is trained on stage one's z and scored on the hidden cells, so that
    reconstruction + flow_kl bounds -log p(hidden | seen).

    With `literal`, the decoder is trained on the flow's own z to give the whole item from z alone,
    and the flow's layers do not see the item.
    """

    literal: bool = False
    base_kl_weight: float = 0.1


OBJECTIVES = {"default": Objective(), "paper": Objective(literal=True, base_kl_weight=1.0)}


class Encoding(NamedTuple):
    """All that stage two takes from the seen part of n items."""

    posterior: dist.TransformedDistribution  # q(z | seen), with batch shape (n,)
    context: Tensor
    skips: Sequence[Any]  # for the decoder

    def push(self, noise: Tensor) -> Tensor:
        """The latents that standard normal noise, (..., n, latent_dim), is carried to."""
        base = self.posterior.base_dist
        latent = base.mean + base.stddev * noise
        for transform in self.posterior.transforms:
            latent = transform(latent)
        return latent

    def draw(self, count: int, generator: Generator | None) -> Tensor:
        """Like `posterior.rsample((count,))`, but from a generator of the caller's choice."""
        noise = self.posterior.base_dist.mean.new_empty((count, *self.posterior.shape()))
        return self.push(noise.normal_(generator=generator))


PyroGuide = Callable[..., Encoding]


class PartialStage(nn.Module):
    """Train with `SVI(stage.model, stage.guide, optimiser, loss=stage.loss)`, on `Batch`es.

    `encoder(values, seen)` gets zeros in the cells that are not seen. It gives the base's location
    and scale, the flow's context, and a list of skips, each with the n items first.
    `decoder(latent, skips)` takes latents (..., n, latent_dim) and gives the likelihood's input.
    `full` is only read: it is not a submodule, and gets no gradients.
    """

    full: FullStage

    def __init__(
        self,
        full: FullStage,
        encoder: nn.Module,
        decoder: nn.Module,
        flow: Flow,
        objective: Objective = OBJECTIVES["default"],
    ) -> None:
        super().__init__()
        self.__dict__["full"] = full  # out of reach of parameters() and of any optimiser
        self.encoder = encoder
        self.decoder = decoder
        self.flow = flow
        self.likelihood = full.likelihood
        self.objective = objective
        self.term_weights = {
            "reconstruction": 1.0,
            "flow_kl": 1.0,
            "base_kl": objective.base_kl_weight,
        }

    def encode(self, batch: Batch) -> Encoding:
        values = torch.where(batch.seen, batch.values, 0.0)
        loc, scale, context, skips = self.encoder(values, batch.seen)
        if self.objective.literal:
            context = torch.zeros_like(context)
            skips = ()
        base = dist.Normal(loc, scale).to_event(1)
        return Encoding(dist.TransformedDistribution(base, self.flow(context)), context, skips)

    def guide(self, batch: Batch) -> Encoding:
        register("partial.encoder", self.encoder)
        register("partial.flow", self.flow)
        encoding = self.encode(batch)
        with pyro.plate("items", len(batch)):
            pyro.sample("latent", encoding.posterior)
        return encoding

    def model(self, batch: Batch, encoding: Encoding | None = None) -> None:
        """Pass the guide's `encoding` to save running the encoder again for the skips."""
        register("partial.decoder", self.decoder)
        skips = (encoding or self.encode(batch)).skips
        scored = batch.known if self.objective.literal else batch.hidden
        with pyro.plate("items", len(batch)):
            latent = pyro.sample("latent", standard_normal(self.full.latent_dim, batch.values))
            cells = scored_cells(self.likelihood, self.decoder(latent, skips), scored)
            pyro.sample("cells", cells, obs=batch.values)

    def loss(self, model: PyroModel, guide: PyroGuide, batch: Batch) -> Tensor:
        """The loss for `SVI`, summed over items. A plain ELBO would train the reverse KL."""
        terms = self._terms(model, guide, batch)
        return torch.stack([self.term_weights[name] * terms[name] for name in terms]).sum()

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        """The three terms of the loss, in nats, each shaped (n,).

        reconstruction: -log p(hidden | z, seen)
        flow_kl:        KL(stage one's p(z | x) ‖ the flow's q(z | seen)), from one sample
        base_kl:        KL(the flow's base ‖ N(0, I))
        """
        return self._terms(self.model, self.guide, batch)

    def _terms(self, model: PyroModel, guide: PyroGuide, batch: Batch) -> dict[str, Tensor]:
        # Sampling from stage one, not from the flow, is what makes the flow cover every mode.
        with torch.no_grad():
            target = self.full.posterior(batch.values)
            latent = target.sample()
        if not self.objective.literal:
            guide = poutine.condition(guide, data={"latent": latent})
        guided = poutine.trace(guide).get_trace(batch).nodes
        encoding = guided["_RETURN"]["value"]
        model = poutine.condition(model, data={"latent": guided["latent"]["value"]})
        cells = poutine.trace(model).get_trace(batch, encoding).nodes["cells"]
        prior = standard_normal(self.full.latent_dim, latent)
        return {
            "reconstruction": -cells["fn"].log_prob(cells["value"]),
            "flow_kl": target.log_prob(latent) - encoding.posterior.log_prob(latent),
            "base_kl": kl_divergence(encoding.posterior.base_dist, prior),
        }
