"""Building blocks for networks, on vectors and on grids with one, two or three axes.

Grids are (n, *grid, channels): with channels last, convolutions on a CPU are up to twice as fast.
"""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
MIN_SCALE = 1e-3
Layer = TypeVar("Layer", bound=nn.Module)


def zeroed(layer: Layer) -> Layer:
    """The layer with its parameters at zero, so that what it is added to starts unchanged."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class ParallelLinear(nn.Module):
    """Several linear layers side by side, each for its own items: (..., layers, k, features)."""

    def __init__(self, layers: int, before: int, after: int) -> None:
        super().__init__()
        reach = before**-0.5
        self.weight = nn.Parameter(torch.empty(layers, before, after).uniform_(-reach, reach))
        self.bias = nn.Parameter(torch.empty(layers, 1, after).uniform_(-0.3, 0.3))

    def forward(self, features: Tensor, layers: Tensor | slice = slice(None)) -> Tensor:
        weight: Tensor = self.weight
        bias: Tensor = self.bias
        if isinstance(layers, Tensor):
            weight = weight.index_select(-3, layers)
            bias = bias.index_select(-3, layers)
        output = bias.flatten(0, -3).baddbmm(features.flatten(0, -3), weight.flatten(0, -3))
        return output.view(*features.shape[:-1], -1)


class Convolution(nn.Module):
    """Keeps the grid's size, or with a stride of 2 halves it."""

    def __init__(
        self, axes: int, before: int, after: int, kernel: int = 3, stride: int = 1
    ) -> None:
        super().__init__()
        self.filters = CONVOLUTIONS[axes](before, after, kernel, stride=stride, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        # On a CPU in bfloat16, a side shorter than the kernel gives garbage weight gradients.
        if min(features.shape[1:-1]) < 4 and torch.is_autocast_enabled("cpu"):
            with torch.autocast("cpu", enabled=False):
                return self.forward(features.float())
        return self.filters(features.movedim(-1, 1)).movedim(1, -1).contiguous()


class Doubling(nn.Module):
    """Turns each cell into two along every axis: a pixel shuffle for any number of axes.

    With `overlap`, new cells also draw on the old cell's neighbours, so that no blocks show.
    """

    def __init__(self, axes: int, before: int, after: int, overlap: bool) -> None:
        super().__init__()
        spread = after * 2**axes
        self.spread = Convolution(axes, before, spread) if overlap else nn.Linear(before, spread)

    def forward(self, features: Tensor) -> Tensor:
        count, *grid, _ = features.shape
        axes = len(grid)
        split = self.spread(features).view(count, *grid, *[2] * axes, -1)
        paired = [1 + axis + offset for axis in range(axes) for offset in (0, axes)]
        return split.permute(0, *paired, -1).reshape(count, *(2 * side for side in grid), -1)


def dense_block(width: int) -> Residual:
    return Residual(
        nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), zeroed(nn.Linear(width, width))
    )


class GatedBlock(nn.Module):
    """A residual block whose units multiply, so that it learns interactions readily."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, width)
        self.signal = nn.Linear(width, width)
        self.mix = zeroed(nn.Linear(width, width))

    def forward(self, features: Tensor) -> Tensor:
        normal = F.layer_norm(features, features.shape[-1:])
        return features + self.mix(F.silu(self.gate(normal)) * self.signal(normal))


def grid_block(axes: int, channels: int) -> Residual:
    first, second = (Convolution(axes, channels, channels) for _ in range(2))
    return Residual(nn.SiLU(), first, nn.SiLU(), zeroed(second))


class GaussianHead(nn.Linear):
    """Features to the location and scale of a diagonal Gaussian."""

    def __init__(self, width: int, latent_dim: int) -> None:
        super().__init__(width, 2 * latent_dim)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        return location_and_scale(super().forward(features))


def location_and_scale(output: Tensor) -> tuple[Tensor, Tensor]:
    loc, scale = output.chunk(2, -1)
    return loc, F.softplus(scale) + MIN_SCALE


def unconstrained_scale(scale: Tensor) -> Tensor:
    """The output from which `location_and_scale` gives this scale."""
    return (scale - MIN_SCALE).expm1().log()


def register_constants(module: nn.Module, **arrays: np.ndarray) -> None:
    """Tables that follow from the schema, and so move with a model but are not saved."""
    for name, array in arrays.items():
        module.register_buffer(name, torch.from_numpy(np.array(array)), persistent=False)
