"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each weight's gradient covariance."""

from typing import Any

import torch
from pyro.optim import PyroOptim
from torch import Tensor, nn

from pyroimpute.devices import has_bfloat16
from pyroimpute.layers import ParallelLinear
from pyroimpute.training.ensembles import StackedLinear

MEAN_DECAY = 0.9
SQUARE_DECAY = 0.99
COVARIANCE_DECAY = 0.95
COVARIANCE_EVERY = 2
BASIS_EVERY = 20
# A matrix with so long a side is rotated in bfloat16, and its basis is revised less often.
LONG_SIDE = 200
LONG_SIDE_SLOWING = 4
FIRST_BASES = (2, 4, 8, 20, 40)
LONGEST_ROTATED_SIDE = 600
MAX_GRADIENT_NORM = 1.0


class _Moments(nn.Module):
    """One parameter's state, as a matrix for each member.

    Vectors and very long sides are not rotated.
    """

    mean: Tensor
    square: Tensor

    def __init__(self, parameter: Tensor) -> None:
        super().__init__()
        self.is_matrix = parameter.dim() > 2
        self.shape = (len(parameter), parameter.shape[1] if self.is_matrix else 1, -1)
        self.register_buffer("mean", torch.zeros_like(parameter).reshape(self.shape))
        self.register_buffer("square", torch.zeros_like(self.mean))
        lengths = self.mean.shape[1:]
        is_long = any(LONG_SIDE <= length <= LONGEST_ROTATED_SIDE for length in lengths)
        self.slowing = LONG_SIDE_SLOWING if is_long else 1
        self.dtype = (
            torch.bfloat16 if is_long and has_bfloat16(parameter.device) else parameter.dtype
        )
        self.sides: list[tuple[int, Tensor, Tensor]] = []
        for side, length in enumerate(lengths):
            if min(lengths) > 1 and length <= LONGEST_ROTATED_SIDE:
                basis = torch.eye(length).to(parameter).repeat(len(parameter), 1, 1)
                self.register_buffer(f"basis{side}", basis)
                self.register_buffer(f"covariance{side}", covariance := torch.zeros_like(basis))
                self.sides.append((side, basis, covariance))

    def rotated(self, gradient: Tensor) -> Tensor:
        gradient = gradient.to(self.dtype)
        for side, basis, _ in self.sides:
            gradient = _rotate(gradient, basis.to(self.dtype), side)
        return gradient.to(self.mean)

    def unrotated(self, direction: Tensor) -> Tensor:
        direction = direction.to(self.dtype)
        for side, basis, _ in self.sides:
            direction = _rotate(direction, basis.to(self.dtype).mT, side)
        return direction

    def follow(self, gradient: Tensor, step: int) -> None:
        slowing = self.slowing if step > FIRST_BASES[-1] else 1
        for side, basis, covariance in self.sides:
            if step % (COVARIANCE_EVERY * slowing) == 0:
                rows = gradient.mT if side else gradient
                covariance.baddbmm_(rows, rows.mT, beta=COVARIANCE_DECAY**slowing)
            if step % (BASIS_EVERY * slowing) == 0 or step in FIRST_BASES:
                self._update_basis(side, basis, covariance)

    def _update_basis(self, side: int, basis: Tensor, covariance: Tensor) -> None:
        """One step of power iteration, with the moments carried over into the new basis."""
        stretched = covariance @ basis
        strongest_first = (basis * stretched).sum(1, True).argsort(descending=True, stable=True)
        updated = torch.linalg.qr(stretched.take_along_dim(strongest_first, 2)).Q
        change = basis.mT @ updated
        self.mean.copy_(_rotate(self.mean, change, side))
        self.square.copy_(_rotate(self.square, change.square(), side))
        basis.copy_(updated)


def _rotate(matrix: Tensor, basis: Tensor, side: int) -> Tensor:
    return matrix.bmm(basis) if side else basis.mT.bmm(matrix)


class Soap(PyroOptim):
    """One optimiser for all of a stage's parameters, in the form that `SVI` accepts.

    Where a parameter holds several layers, as in a stack of members, each has its own basis.
    """

    def __init__(self, network: nn.Module, weight_decay: float = 0.0) -> None:
        self.weight_decay = weight_decay
        self.parameters = list(network.parameters())
        layered = {
            id(parameter): parameter.dim() - 2 if isinstance(module, ParallelLinear) else 1
            for module in network.modules()
            if isinstance(module, ParallelLinear | StackedLinear)
            for parameter in module.parameters()
        }
        self.moments = [
            _Moments(each.data[None].flatten(0, layered.get(id(each), 0)))
            for each in self.parameters
        ]
        self.gradient_norm = 0.0
        self.rate = 0.0
        self.step = 0  # the loop sets both before each step

    @torch.no_grad()
    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        # On small networks the time goes to calls, not arithmetic, so each call takes a list.
        parameters = []
        moments = []
        gradients = []
        for parameter, own in zip(self.parameters, self.moments, strict=True):
            if parameter.grad is not None:
                parameters.append(parameter)
                moments.append(own)
                gradients.append(parameter.grad.reshape(own.shape))
                parameter.grad = None
        self.gradient_norm = float(torch.stack(torch._foreach_norm(gradients)).norm())
        torch._foreach_mul_(
            gradients, MAX_GRADIENT_NORM / max(MAX_GRADIENT_NORM, self.gradient_norm)
        )
        rotated = [own.rotated(each) for own, each in zip(moments, gradients, strict=True)]
        means = [own.mean for own in moments]
        squares = [own.square for own in moments]
        torch._foreach_lerp_(means, rotated, 1 - MEAN_DECAY)
        torch._foreach_lerp_(squares, torch._foreach_mul(rotated, rotated), 1 - SQUARE_DECAY)
        spreads = torch._foreach_sqrt(squares)
        torch._foreach_add_(spreads, 1e-10)
        unbiased = (1 - SQUARE_DECAY**self.step) ** 0.5 / (1 - MEAN_DECAY**self.step)
        directions = torch._foreach_div(means, spreads)
        for parameter, own, gradient, direction in zip(
            parameters, moments, gradients, directions, strict=True
        ):
            if own.is_matrix and self.weight_decay:
                parameter.mul_(1 - self.rate * self.weight_decay)
            parameter.sub_(own.unrotated(direction).view_as(parameter), alpha=self.rate * unbiased)
            own.follow(gradient, self.step)
