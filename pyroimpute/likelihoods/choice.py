"""Random choices by unnormalised log probabilities."""

from torch import Tensor


def choose(logits: Tensor, dim: int, uniform: Tensor) -> Tensor:
    """An index along `dim`, for each uniform random number. Those lack that axis."""
    rising = (logits - logits.amax(dim, keepdim=True)).exp_().cumsum_(dim)
    return (rising < rising.narrow(dim, -1, 1) * (1 - uniform.unsqueeze(dim))).sum(dim)
