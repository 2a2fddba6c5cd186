"""Train the two stages with your own networks and Pyro's SVI.

Points lie on a ring. Given x alone, y has two modes, and the flow finds both.
"""

import pyro
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import ClippedAdam
from torch import nn

from pyroimpute.flows import Flow
from pyroimpute.likelihoods import Gaussian
from pyroimpute.stages import Batch, FullStage, PartialStage

LATENT, CONTEXT, STEPS = 2, 16, 600


class Network(nn.Sequential):
    def __init__(self, before, after):
        super().__init__(nn.Linear(before, 64), nn.SiLU(), nn.Linear(64, after))


class FullEncoder(Network):
    def forward(self, values):
        loc, log_scale = super().forward(values).chunk(2, -1)
        return loc, log_scale.exp()


class PartialEncoder(Network):
    def forward(self, values, seen):
        output = super().forward(torch.cat([values, seen], -1))
        loc, log_scale, context = output.split([LATENT, LATENT, CONTEXT], -1)
        return loc, log_scale.exp(), context, []  # no skips to the decoder


class Decoder(Network):
    def forward(self, latent, skips=()):
        return super().forward(latent)


def ring(count=256):
    angle = 2 * torch.pi * torch.rand(count)
    return torch.stack([angle.cos(), angle.sin()], -1) + 0.05 * torch.randn(count, 2)


def optimiser():
    return ClippedAdam({"lr": 0.02, "lrd": 0.05 ** (1 / STEPS)})


pyro.set_rng_seed(0)
full = FullStage(FullEncoder(2, 2 * LATENT), Decoder(LATENT, 2), Gaussian(0.05), LATENT)
svi = SVI(full.model, full.guide, optimiser(), Trace_ELBO())
for _ in range(STEPS):
    svi.step(Batch.whole(ring()))

flow = Flow(LATENT, CONTEXT, depth=3, hidden=32)
partial = PartialStage(full, PartialEncoder(4, 2 * LATENT + CONTEXT), Decoder(LATENT, 2), flow)
svi = SVI(partial.model, partial.guide, optimiser(), loss=partial.loss)
for _ in range(STEPS):
    svi.step(Batch.hiding(ring(), torch.rand(256, 2) < 0.5))

encoding = partial.encode(Batch.hiding(torch.zeros(1, 2), torch.tensor([[False, True]])))
y = partial.decoder(encoding.posterior.sample((1000,)))[:, 0, 1]
above, below = (y > 0.7).float().mean(), (y < -0.7).float().mean()
print(f"given x = 0, y is near +1 in {above:.0%} of draws and near -1 in {below:.0%}")
