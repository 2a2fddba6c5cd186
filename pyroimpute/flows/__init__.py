"""Conditional flows that have an exact density at any point."""

import random
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.distributions import Transform

from pyroimpute.errors import InputError
from pyroimpute.flows.autoregressive import IAFLayer
from pyroimpute.flows.planar import PlanarLayer


class Flow(nn.Module):
    """`depth` repeats of the layers named in `layers`; none make no flow.

    Parameters live here, and each call builds fresh transforms, so nothing goes stale.
    """

    def __init__(
        self,
        latent_dim: int,
        context_dim: int,
        layers: Sequence[str] = ("planar", "iaf"),
        depth: int = 4,
        hidden: int = 64,
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        orders = _orders(latent_dim)
        for name in list(layers) * depth:
            if name == "planar":
                self.layers.append(PlanarLayer(latent_dim, context_dim))
            elif name == "iaf":
                self.layers.append(IAFLayer(next(orders), context_dim, hidden))
            else:
                raise InputError(f"Unknown flow layer {name!r}: use planar or iaf.")

    def forward(self, context: Tensor) -> list[Transform]:
        """Transforms for a context of shape (n, context_dim), from the base to the latent."""
        return [layer(context) for layer in self.layers]


def _orders(latent_dim: int) -> Iterator[Tensor]:
    """Shuffled orders, each followed by its reverse, so that every coordinate gets to go last."""
    shuffler = random.Random(0)
    while True:
        order = shuffler.sample(range(latent_dim), latent_dim)
        yield torch.tensor(order)
        yield torch.tensor(order[::-1])
