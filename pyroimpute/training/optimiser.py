"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each weight's gradient covariance."""

from collections.abc import Iterable
from typing import Any

import torch
from pyro.optim import PyroOptim
from torch import Tensor, nn

MEAN_DECAY, SQUARE_DECAY, COVARIANCE_DECAY = 0.9, 0.99, 0.95
COVARIANCE_EVERY, BASIS_EVERY = 2, 20
LONGEST_ROTATED_SIDE = 600
MAX_GRADIENT_NORM = 1.0
WEIGHT_DECAY = 0.03


class _Moments(nn.Module):
    """One parameter's state, as a matrix. Vectors and very long sides are not rotated."""

    mean: Tensor
    square: Tensor

    def __init__(self, parameter: Tensor) -> None:
        super().__init__()
        shape = (
            (len(parameter), parameter[0].numel())
            if parameter.dim() > 1
            else (1, parameter.numel())
        )
        self.register_buffer("mean", parameter.new_zeros(shape))
        self.register_buffer("square", parameter.new_zeros(shape))
        self.sides = [
            side for side in (0, 1) if min(shape) > 1 and shape[side] <= LONGEST_ROTATED_SIDE
        ]
        for side in self.sides:
            identity = torch.eye(shape[side]).to(parameter)
            self.register_buffer(f"basis{side}", identity)
            self.register_buffer(f"covariance{side}", torch.zeros_like(identity))

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        gradient = rotated = gradient.reshape(self.mean.shape)
        for side in self.sides:
            rotated = _rotate(rotated, getattr(self, f"basis{side}"), side)
        self.mean.lerp_(rotated, 1 - MEAN_DECAY)
        self.square.mul_(SQUARE_DECAY).addcmul_(rotated, rotated, value=1 - SQUARE_DECAY)
        direction = self.mean / self.square.sqrt().add_(1e-10)
        for side in self.sides:
            direction = _rotate(direction, getattr(self, f"basis{side}").T, side)
            if step % COVARIANCE_EVERY == 0:
                rows = gradient.T if side else gradient
                getattr(self, f"covariance{side}").addmm_(rows, rows.T, beta=COVARIANCE_DECAY)
            if step % BASIS_EVERY == 0 or step in (2, 4, 8):
                self._turn_basis(side)
        return direction

    def _turn_basis(self, side: int) -> None:
        """One step of power iteration, with the moments carried over into the new basis."""
        basis = getattr(self, f"basis{side}")
        stretched = getattr(self, f"covariance{side}") @ basis
        strongest_first = (basis * stretched).sum(0).argsort(descending=True, stable=True)
        turned = torch.linalg.qr(stretched[:, strongest_first]).Q
        change = basis.T @ turned
        self.mean.copy_(_rotate(self.mean, change, side))
        self.square.copy_(_rotate(self.square, change.square(), side))
        basis.copy_(turned)


def _rotate(matrix: Tensor, basis: Tensor, side: int) -> Tensor:
    return matrix @ basis if side else basis.T @ matrix


class Soap(PyroOptim):
    """One optimiser for all of a stage's parameters, in the form that `SVI` accepts."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self.parameters = list(parameters)
        self.moments = [_Moments(parameter) for parameter in self.parameters]
        self.gradient_norm = 0.0
        self.rate, self.step = 0.0, 0  # the loop sets both before each step

    @torch.no_grad()
    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        self.gradient_norm = float(nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM))
        unbiased = (1 - SQUARE_DECAY**self.step) ** 0.5 / (1 - MEAN_DECAY**self.step)
        for parameter, moments in zip(self.parameters, self.moments, strict=True):
            if parameter.grad is None:
                continue
            if parameter.dim() > 1:
                parameter.mul_(1 - self.rate * WEIGHT_DECAY)
            direction = moments.direction(parameter.grad, self.step)
            parameter.sub_(direction.view(parameter.shape), alpha=self.rate * unbiased)
            parameter.grad = None
