"""A first guess at a grid's holes, which the networks then correct."""

import torch
from torch import Tensor
from torch.nn import functional as F

SPECTRAL_POWER = 1.5
SMOOTHING_STEPS = 3


@torch.no_grad()
def interpolated(values: Tensor, seen: Tensor, fallback: Tensor) -> Tensor:
    """(n, channels, *grid): a mean of the nearest seen cells both ways along each axis.

    Along one axis this is linear interpolation. An axis counts for more the shorter its gap, so a
    lost frame is filled from its neighbours in time.
    """
    if seen.shape[1] > 1 and torch.equal(seen[:, :1].expand_as(seen), seen):
        seen = seen[:, :1]
    total = 1e-9 * fallback.expand_as(values)
    weights = torch.full_like(values[:, : seen.shape[1]], 1e-9)
    for axis in range(2, values.dim()):
        side = values.shape[axis]
        places = torch.arange(side, device=values.device).view(-1, *[1] * (values.dim() - axis - 1))
        before = places.where(seen, -9 * side).cummax(axis).values
        after = places.where(seen, 9 * side).flip(axis).cummin(axis).values.flip(axis)
        for nearest in (before, after):
            inside = nearest.clamp(0, side - 1)
            gaps = (nearest - places).abs().clamp_(min=1) * (after - before).clamp_(1, 2 * side)
            weight = (inside == nearest) / gaps.to(values)
            total = total.addcmul(weight, values.gather(axis, inside.expand_as(values)))
            weights += weight
    return values.where(seen, total / weights)


@torch.no_grad()
def smoothed(guess: Tensor, seen: Tensor) -> Tensor:
    """A plane's guess, moved towards the mean of a Gaussian field with a photograph's spectrum.

    That lies between harmonic and biharmonic inpainting, and beats both. A few steps of conjugate
    gradients find it, each in the cosine basis where the field's precision is diagonal.
    """
    (rows, row_rates), (columns, column_rates) = (
        _cosines(side, guess) for side in guess.shape[-2:]
    )
    precision = (row_rates[:, None] + column_rates) ** SPECTRAL_POWER
    unseen = (~seen).to(guess)

    def filtered(cells: Tensor, gains: Tensor) -> Tensor:
        return _both_sides(rows.T, _both_sides(rows, cells, columns).mul_(gains), columns.T).mul_(
            unseen
        )

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum((-2, -1), keepdim=True) + 1e-12

    residual = -filtered(guess, precision)
    direction = torch.zeros_like(guess)
    size = guess.new_ones(())
    for _ in range(SMOOTHING_STEPS):
        hint = filtered(residual, 1 / (precision + 0.1))
        before = size
        size = dot(residual, hint)
        direction = hint + size / before * direction
        pull = filtered(direction, precision)
        length = size / dot(direction, pull)
        guess = guess + length * direction
        residual = residual - length * pull
    return guess


def _both_sides(left: Tensor, cells: Tensor, right: Tensor) -> Tensor:
    """left @ cells @ right.T, as convolutions: on many CPUs those are twice as fast."""
    planes = F.conv1d(cells.flatten(0, 1), left[..., None])
    columns_first = planes[:, None].permute(0, 3, 1, 2)
    return F.conv2d(columns_first, right[..., None, None]).permute(0, 2, 3, 1).reshape(cells.shape)


def _cosines(side: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The orthonormal cosine basis, and the Laplacian's eigenvalue for each of its rows."""
    places = torch.arange(side).to(like)
    angles = torch.pi / side * places
    return F.normalize((angles[:, None] * (places + 0.5)).cos()), 2 - 2 * angles.cos()
