"""Finding which columns gain from donors, and their weights."""

from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np
import torch
from torch import Tensor

from pyroimpute.kinds.table.chain import RowContext
from pyroimpute.kinds.table.donors import Donors, Trial, donors_of, log_shares
from pyroimpute.kinds.table.likelihood import RowLikelihood
from pyroimpute.kinds.table.loader import RowLoader
from pyroimpute.kinds.table.networks import RowDecoder
from pyroimpute.randomness import private_generator, uniform
from pyroimpute.stages import PartialStage

REPEATS = 6  # of each held-out row, with one in that many of its cells hidden
LEAST_GAIN = 0.15  # nats for each cell
RIDGE = 2.0  # the weights' prior precision


@torch.no_grad()
def weigh_donors(stage: PartialStage, loader: RowLoader) -> None:
    """Fits the donors' weights on each member's held-out rows. The members share the result."""
    if not (weights := cast(RowDecoder, stage.decoder).donors):
        return
    table = loader.rows
    generator = private_generator(loader.seed, 2, device=table.values.device)
    held_out = loader.held_out.repeat(1, REPEATS).flatten().to(generator.device)
    batch = loader.own[held_out]
    batch = batch.hide(uniform(generator, *batch.seen.shape) < 1 / REPEATS)
    donors = donors_of(batch, table, held_out % len(table))
    anyone = (uniform(generator, *donors.candidates.shape) * len(table)).long()
    anyone = anyone.masked_fill(anyone == held_out[:, None] % len(table), len(table))
    posterior = stage.full.posterior(batch.values)
    latent = torch.normal(posterior.mean, posterior.stddev, generator=generator)

    def trials(context: Donors) -> dict[int, Trial]:
        offered = replace(batch, context=RowContext(context))
        output = stage.decoder(latent, stage.encode(offered).skips)
        return dict(cast(RowLikelihood, stage.likelihood).donor_trials(output, offered))

    controls = cache(lambda: trials(replace(donors, candidates=anyone)))  # seldom needed
    for column, trial in trials(donors).items():
        width = trial.likeness.shape[-1] // 3
        start = [0.0] * width + [0.5] * width + [-1.0] * width + [0.5, -4.0]
        # Each weight is expected to gain about a nat by chance.
        least = LEAST_GAIN * len(trial.own) + 2 * width
        if -trial.own[trial.right.any(1)].sum() <= least:  # not even if every match were foreseen
            continue
        found, gain = _maximised(trial, start)
        if gain > least and gain - _heaping(controls()[column], start[-2:]) > least:
            weights.weights[..., column, :] = found


def _heaping(control: Trial, start: list[float]) -> float:
    """What donors chosen at random gain, as they do where values are heaped on tens."""
    return _maximised(control._replace(likeness=control.likeness[..., :0]), start)[1]


def _maximised(trial: Trial, start: list[float]) -> tuple[Tensor, float]:
    """The likeliest weights under a prior round `start`, and the nats that they gain."""
    from scipy.optimize import minimize  # slow to import, and drawing does not need it

    centre = trial.own.new_tensor(start)
    used = trial.right.new_ones(1)
    precision = centre.new_tensor([RIDGE] * (len(start) - 1) + [0.04])
    outcomes = torch.cat([trial.own[:, None], ~trial.right * -1e4], 1) - trial.own[:, None]

    def gain(weights: Tensor) -> Tensor:
        shares = log_shares(weights[None], trial.likeness[None], trial.chances[None], used)
        return (shares[0] + outcomes).logsumexp(1).sum()

    @torch.enable_grad()
    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = centre.new_tensor(point).requires_grad_()
        total = (precision * (weights - centre).square()).sum() / 2 - gain(weights)
        return total.item(), torch.autograd.grad(total, weights)[0].double().cpu().numpy()

    found = minimize(
        loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 25, "ftol": 1e-3}
    )
    return centre.new_tensor(found.x), float(gain(centre.new_tensor(found.x)))
