"""How well a model fills holes whose truth is known."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from pyroimpute import inference
from pyroimpute.batch import Batch
from pyroimpute.errors import InputError
from pyroimpute.holes import mixed_holes
from pyroimpute.imputer import Imputer
from pyroimpute.randomness import private_generator
from pyroimpute.recipe import whole_number

ITEMS_AT_ONCE = 256


def energy_score(draws: Tensor, truth: Tensor) -> Tensor:
    """(n,) from draws (m, n, cells) and truth (n, cells): E|X - truth| - E|X - X'| / 2.

    It is a proper score, so blur and lack of variety both cost. It is unbiased for any m above 1.
    """
    count, by_item = len(draws), draws.transpose(0, 1)
    between = torch.cdist(by_item, by_item, compute_mode="donot_use_mm_for_euclid_dist")
    spread = between.sum((1, 2)) / max(1, count * (count - 1))
    return (draws - truth).norm(dim=-1).mean(0) - spread / 2


@torch.no_grad()
def evaluate(
    imputer: Imputer,
    truth: Any,
    missing: Any = None,
    *,
    draws: int = 10,
    particles: int = 100,
    seed: int = 0,
    candidates: int | None = None,
) -> dict[str, Any]:
    """Hide part of `truth` and score the model's fills, beside each cell's mean as the fill.

    `missing` says what to hide; by default, holes from the training mixture. `rmse` is that of the
    mean of the draws, over hidden cells, with white as 1. `energy` and `nll`, the bound on
    -log p(hidden | seen) in nats, are means over the items that have a hole. Lower is better.
    All three are of the distribution that `impute` draws from with these `candidates`.
    """
    if whole_number("draws", draws) < 2:
        raise InputError("The energy score needs at least two draws.")
    particles, members = whole_number("particles", particles), imputer.samplers(candidates)
    pixels = imputer.schema.read(truth)
    if missing is None and len(pixels):
        batch = pixels[:].hide(
            mixed_holes(len(pixels), imputer.schema.shape[1:], private_generator(seed, 0))
        )
    else:
        batch = pixels.hiding(False if missing is None else missing)
    if not batch.hidden.any():
        raise InputError("No known value is hidden, so there is nothing to score.")
    mean_fill = _cell_means(batch).to(imputer.device)
    batch = batch[batch.hidden.flatten(1).any(1)]
    generator = private_generator(seed, 1, device=imputer.device)
    totals: dict[str, dict[str, float]] = {
        "model": defaultdict(float),
        "mean_fill": defaultdict(float),
    }
    for piece in batch.split(ITEMS_AT_ONCE):
        piece = piece.to(imputer.device)
        fills = {
            "model": inference.draw(members, piece, draws, generator),
            "mean_fill": mean_fill.expand(1, *piece.values.shape),
        }
        hidden_truth = (piece.values * piece.hidden).flatten(1)
        for name, fill in fills.items():
            fill = (fill * piece.hidden).flatten(2)
            totals[name]["squares"] += float((fill.mean(0) - hidden_truth).square().sum())
            totals[name]["energy"] += float(energy_score(fill, hidden_truth).sum())
        bounds = inference.log_likelihood(members, piece, particles, generator)
        totals["model"]["nll"] -= float(bounds.sum())
    cells = int(batch.hidden.sum())
    scores = {
        name: {"rmse": (sums.pop("squares") / cells) ** 0.5}
        | {score: total / len(batch) for score, total in sums.items()}
        for name, sums in totals.items()
    }
    return {"items": len(batch), "hidden_share": cells / batch.hidden.numel(), **scores}


def _cell_means(batch: Batch) -> Tensor:
    """Each cell's mean over the items whose truth is known there.

    Hidden values count, which flatters the baseline, but one mask for all leaves it no others.
    """
    return (batch.values * batch.known).sum(0) / batch.known.sum(0).clamp(min=1)
