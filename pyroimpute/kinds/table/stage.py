"""Stage two for a table, whose flow and decoder both start from the row's Gaussian."""

import pyro.distributions as dist
import torch
from torch import Tensor

from pyroimpute.batch import Batch
from pyroimpute.stages.partial import Encoding, Guide, Model, PartialStage


class RowStage(PartialStage):
    def encode(self, batch: Batch) -> Encoding:
        loc, scale, context, conditional = self.encoder(batch.values, batch.seen, batch.hidden)
        skips = [context, conditional, batch]
        if self.objective.literal:
            context, skips = torch.zeros_like(context), []
        base = dist.Normal(loc, scale, validate_args=False).to_event(1)
        transforms = [*self.flow(context), conditional.latent]
        return Encoding(dist.TransformedDistribution(base, transforms), context, skips)

    def _terms(self, model: Model, guide: Guide, batch: Batch) -> dict[str, Tensor]:
        # With nothing hidden, the flow would only be learning the stand-ins that it drew.
        informative = batch.hidden.any(1)
        return {
            name: term * informative for name, term in super()._terms(model, guide, batch).items()
        }
