"""The normal distribution over intervals, exact far into its tails."""

import math

import torch
from torch import Tensor

LEAST_SPAN = 0.02  # standard deviations: a narrower interval's mass would lose its digits
FARTHEST = 10.0  # beyond this erfc nears the least single precision number


def upper_tail(standard: Tensor) -> Tensor:
    return (standard * math.sqrt(0.5)).erfc() / 2


def log_mean_density(start: Tensor, width: Tensor, scale: Tensor) -> Tensor:
    """Of N(0, scale²) over [start, start + width]. At a width of 0 it is the log density."""
    span = (width / scale).clamp(min=LEAST_SPAN)
    # Mirrored into the upper tail, where erfc keeps its precision.
    near = (start + width / 2).abs() / scale - span / 2
    inner = near.clamp(max=FARTHEST)
    mass = upper_tail(inner) - upper_tail(inner + span)
    return (mass / (span * scale)).log() - (near - inner) * (near + inner) / 2


def truncated_quantile(
    share: Tensor, loc: Tensor, scale: Tensor, low: Tensor, high: Tensor
) -> Tensor:
    """Of N(loc, scale²) cut off at `low` and `high`, which `loc` is not far outside."""
    below, above = upper_tail((loc - low) / scale), upper_tail((high - loc) / scale)
    share = torch.addcmul(below, share, 1 - below - above).clamp(6e-8, 1 - 6e-8)
    return torch.addcmul(loc, scale, (2 * share - 1).erfinv(), value=math.sqrt(2))
