"""Pyro statements that both stages make."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import pyro
import pyro.distributions as dist
from torch import Tensor, nn

from pyroimpute.likelihoods import Likelihood

_registering = ContextVar("registering", default=True)


@contextmanager
def without_param_store() -> Iterator[None]:
    """For an optimiser that holds the parameters itself. It saves a sixth of a small step."""
    token = _registering.set(False)
    try:
        yield
    finally:
        _registering.reset(token)


def register(role: str, network: nn.Module) -> None:
    """Put a network's parameters in the param store, under a name that no other network has.

    The store is global, and a second network under the same name would silently not train. The
    store keeps the first parameter alive, so its id cannot be used again.
    """
    if _registering.get() and (first := next(network.parameters(), None)) is not None:
        pyro.module(f"{role}-{id(first):x}", network)


def standard_normal(latent_dim: int, like: Tensor) -> dist.Independent:
    return dist.Normal(like.new_zeros(latent_dim), 1.0).to_event(1)


def scored_cells(likelihood: Likelihood, output: Tensor, scored: Tensor) -> dist.Independent:
    """A distribution over items in which only the cells that `scored`, (n, *item), marks count."""
    return likelihood.distribution(output).mask(scored).to_event(scored.dim() - 1)
