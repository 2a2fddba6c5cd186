"""A first guess at a grid's holes, which the networks then correct."""

import torch
from torch import Tensor


@torch.no_grad()
def interpolated(values: Tensor, seen: Tensor, fallback: Tensor) -> Tensor:
    """(n, channels, *grid): a mean of the nearest seen cells both ways along each axis.

    Along one axis this is linear interpolation. An axis counts for more the shorter its gap, so a
    lost frame is filled from its neighbours in time.
    """
    if seen.shape[1] > 1 and torch.equal(seen[:, :1].expand_as(seen), seen):
        seen = seen[:, :1]
    total, weights = (
        1e-9 * fallback.expand_as(values),
        torch.full_like(values[:, : seen.shape[1]], 1e-9),
    )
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
