"""Random choices by unnormalised log probabilities."""

import torch
from torch import Generator, Tensor


def choose(logits: Tensor, dim: int, generator: Generator | None) -> Tensor:
    """An index along `dim`, which is kept with size 1. It takes one random number a choice."""
    rising = (logits - logits.amax(dim, keepdim=True)).exp_().cumsum_(dim)
    total = rising.narrow(dim, -1, 1)
    return (rising < total * (1 - torch.empty_like(total).uniform_(generator=generator))).sum(
        dim, keepdim=True
    )
