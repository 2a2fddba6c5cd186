"""Pyro statements that both stages make."""

import pyro
import pyro.distributions as dist
from torch import Tensor, nn

from pyroimpute.likelihoods import Likelihood


def register(role: str, network: nn.Module) -> None:
    """Put a network's parameters in the param store, under a name that no other network has.

    The store is global, and a second network under the same name would silently not train. The
    store keeps the first parameter alive, so its id cannot be used again.
    """
    for first in network.parameters():
        pyro.module(f"{role}-{id(first):x}", network)
        return


def standard_normal(latent_dim: int, like: Tensor) -> dist.Independent:
    return dist.Normal(like.new_zeros(latent_dim), 1.0).to_event(1)


def scored_cells(likelihood: Likelihood, output: Tensor, scored: Tensor) -> dist.Independent:
    """A distribution over items in which only the cells that `scored`, (n, *item), marks count."""
    return likelihood.distribution(output).mask(scored).to_event(scored.dim() - 1)
