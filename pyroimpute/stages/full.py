"""Stage one: a VAE on full data."""

import pyro
import pyro.distributions as dist
from pyro import poutine
from pyro.infer import Trace_ELBO
from torch import Tensor, nn
from torch.distributions import kl_divergence

from pyroimpute.batch import Batch
from pyroimpute.likelihoods import Likelihood
from pyroimpute.stages.sites import register, scored_cells, standard_normal


class FullStage(nn.Module):
    """Train with `SVI(stage.model, stage.guide, optimiser, Trace_ELBO())`, on `Batch`es.

    `encoder(values)` gives a location and a scale, each (n, latent_dim). `decoder(latent)` gives
    the likelihood's input. A `kl_weight` under 1 makes the latent keep more detail.
    """

    def __init__(
        self,
        encoder: nn.Module,
        decoder: nn.Module,
        likelihood: Likelihood,
        latent_dim: int,
        kl_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder
        self.likelihood = likelihood
        self.latent_dim = latent_dim
        self.kl_weight = kl_weight
        self.loss = Trace_ELBO()
        self.term_weights = {"reconstruction": 1.0, "kl": kl_weight}

    def posterior(self, values: Tensor) -> dist.Independent:
        """p(z | x), with batch shape (n,)."""
        return dist.Normal(*self.encoder(values)).to_event(1)

    def model(self, batch: Batch) -> None:
        register("full.decoder", self.decoder)
        with pyro.plate("items", len(batch)):
            with poutine.scale(scale=self.kl_weight):
                latent = pyro.sample("latent", standard_normal(self.latent_dim, batch.values))
            cells = scored_cells(self.likelihood, self.decoder(latent), batch.known)
            pyro.sample("cells", cells, obs=batch.values)

    def guide(self, batch: Batch) -> None:
        register("full.encoder", self.encoder)
        with pyro.plate("items", len(batch)), poutine.scale(scale=self.kl_weight):
            pyro.sample("latent", self.posterior(batch.values))

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        """The two terms of the negative ELBO, in nats, each shaped (n,)."""
        posterior = self.posterior(batch.values)
        cells = scored_cells(self.likelihood, self.decoder(posterior.rsample()), batch.known)
        return {
            "reconstruction": -cells.log_prob(batch.values),
            "kl": kl_divergence(posterior, standard_normal(self.latent_dim, batch.values)),
        }
