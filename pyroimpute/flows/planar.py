"""Planar layers (Rezende and Mohamed, 2015): y = x + û tanh(w·x + b)."""

import math

import torch
from pyro.distributions.transforms.planar import ConditionedPlanar
from torch import Tensor, nn
from torch.nn import functional as F

# The layer is invertible while w·û > -1. This much room survives rounding in float32.
MARGIN = 0.02
NEWTON_STEPS = 14
CONVERGED = 1e-3  # the error is then about its square, and a last step squares it again


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def _newton_step(a: Tensor, slope: Tensor, target: Tensor) -> Tensor:
    """One step towards the root of a + slope tanh(a) = target."""
    bend = a.tanh()
    return a - (a + slope * bend - target) / (1 + slope * (1 - bend * bend))


class InvertiblePlanar(ConditionedPlanar):
    """Pyro's planar transform, with the inverse that `log_prob` needs at a foreign point."""

    def __init__(self, bias: Tensor, u: Tensor, w: Tensor) -> None:
        super().__init__((bias, u, w))
        self._cache_size = 0  # a cached point would carry the wrong gradients, or none
        self.bias = bias
        self.w = w
        # The offset makes u = 0 the identity.
        free = _dot(u, w)
        bounded = (1 - MARGIN) * (F.softplus(free + math.log(math.e - 1)) - 1)
        self.direction = u + (bounded - free) * w / (_dot(w, w) + 1e-8)
        self.slope = _dot(self.direction, w)

    def u_hat(self, u: Tensor, w: Tensor) -> Tensor:
        return self.direction

    def _inverse(self, y: Tensor) -> Tensor:
        slope = self.slope
        target = _dot(self.w, y) + self.bias
        with torch.no_grad():
            # The equation is odd in a, and concave or convex for a > 0 as the slope is positive
            # or negative. From these starts Newton's method closes in without overshooting.
            near = target.abs() / (1 + slope)
            far = target.abs() - slope
            a = target.sign() * torch.where(slope > 0, near.maximum(far), near.minimum(far))
            for _ in range(NEWTON_STEPS):
                before = a
                a = _newton_step(a, slope, target)
                # Asking a GPU whether it has converged costs more than going on.
                if a.is_cpu and not ((a - before).abs() > CONVERGED).any():
                    break
        # At the root, one more step moves nothing and carries the exact implicit gradient.
        return y - self.direction * _newton_step(a, slope, target).tanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        bend = (_dot(self.w, x) + self.bias).tanh()
        return (self.slope * (1 - bend * bend)).log1p().squeeze(-1)


class PlanarLayer(nn.Module):
    """Builds a planar transform from a context. It starts as the identity."""

    def __init__(self, latent_dim: int, context_dim: int) -> None:
        super().__init__()
        self.sizes = [1, latent_dim, latent_dim]
        self.head = nn.Linear(context_dim, sum(self.sizes))
        with torch.no_grad():
            self.head.weight.zero_()
            self.head.bias.zero_()
            self.head.bias[-latent_dim:].uniform_(-(latent_dim**-0.5), latent_dim**-0.5)

    def forward(self, context: Tensor) -> InvertiblePlanar:
        return InvertiblePlanar(*self.head(context).split(self.sizes, -1))
