"""How a trained decoder of real values errs on held-out items, as each round meets them."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from pyroimpute.batch import Batch
from pyroimpute.member import Member

OUTLIER = 3.0  # standard deviations
VALUES_AT_ONCE = 1 << 23
PRIOR_CELLS, SHARED_CELLS, LEAST_EIGENVALUE = 10, 50, 0.003


@torch.no_grad()
def calibration(member: Member, batches: Iterable[Batch]) -> tuple[Tensor, Tensor]:
    """The factor by which each round's scales are off, and its correlation between channels.

    The networks learn each cell alone, and their Gaussian is as wide as its rare large errors need.
    Drawn at that width, noise feeds on itself from round to round. So the factor matches the mean
    size of the errors, not of their squares.
    """
    stage, errors, scales, turns = member.stage, [], [], []
    for batch in batches:
        latent = stage.full.posterior(batch.values).mean
        for number, current in enumerate(member.in_rounds(batch)):
            output = stage.decoder(latent, stage.encode(current).skips)
            error, scale, hidden = (
                each.movedim(1, -1)[current.hidden.any(1)]
                for each in (batch.values - output.loc, output.scale, current.hidden)
            )
            errors.append(error.clamp(-OUTLIER * scale, OUTLIER * scale) * hidden)
            scales.append(scale * hidden)
            turns.append(torch.full_like(error[:, 0], number, dtype=torch.long))
    error, scale, turn = torch.cat(errors), torch.cat(scales), torch.cat(turns)
    prior = PRIOR_CELLS * scale.sum() / scale.count_nonzero().clamp(min=1) + 1e-12
    sizes = (error.abs().sum(1) * math.sqrt(math.pi / 2), scale.sum(1))
    found, expected = (turn.bincount(each, member.rounds) + prior for each in sizes)
    # A first round has few cells, so each round's are topped up with some from them all.
    standard = error / scale
    shared = standard[:: 1 + len(standard) // SHARED_CELLS]
    rounds = (torch.cat([standard[turn == own], shared]) for own in range(member.rounds))
    return found / expected, torch.stack(list(map(_correlation, rounds)))


def _correlation(errors: Tensor) -> Tensor:
    """From the median sizes of sums and differences (Gnanadesikan and Kettenring, 1972).

    `errors` is (cells, channels), with NaN where not hidden. A few large errors would set an
    ordinary correlation.
    """
    errors = errors[:: 1 + errors.numel() * errors.shape[1] // VALUES_AT_ONCE]
    errors = F.pad(errors, (0, 0, 0, 1), value=torch.nan)
    sums, differences = (
        (errors[:, :, None] + sign * errors[:, None]).square().nanmedian(0).values
        for sign in (1, -1)
    )
    marks = errors.isfinite().to(errors)
    cells = marks.T @ marks
    correlation = ((sums - differences) / (sums + differences)).nan_to_num()
    correlation = (correlation * cells / (cells + 2)).fill_diagonal_(1)
    # Pairs are measured on different cells, so the whole need not be positive definite.
    values, vectors = torch.linalg.eigh(correlation)
    covariance = vectors * values.clamp(min=LEAST_EIGENVALUE) @ vectors.T
    return covariance / covariance.diag().outer(covariance.diag()).sqrt()
