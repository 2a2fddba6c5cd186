"""How well a model fills holes whose truth is known."""

from collections import defaultdict
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from pyroimpute.config import whole_number
from pyroimpute.errors import InputError
from pyroimpute.imputer import Imputer
from pyroimpute.randomness import private_generator

ITEMS_AT_ONCE = 256


def energy_score(draws: Tensor, truth: Tensor, labels: Tensor | None = None) -> Tensor:
    """(n,) from draws (m, n, cells) and truth (n, cells): E|X - truth| - E|X - X'| / 2.

    It is a proper score, so blur and lack of variety both cost. It is unbiased for any m above 1.
    Cells that `labels` marks are 1 apart if they differ at all.
    """

    def distance(a: Tensor, b: Tensor) -> Tensor:
        return (a - b if labels is None else (a - b).where(~labels, a != b)).norm(dim=-1)

    between = [distance(*pair) for pair in combinations(draws, 2)]
    return distance(draws, truth).mean(0) - sum(between) / max(1, 2 * len(between))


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

    `missing` says what to hide; by default, holes like those of training. `rmse` is that of the
    mean of the draws over hidden numbers, with white or a column's standard deviation as 1.
    `label_error` is the share of hidden labels whose commonest draw is wrong. `energy` and `nll`,
    the bound on -log p(hidden | seen) in nats, are means over the items that have a hole.
    `impossible` counts those that hide a value that the model cannot draw, and `nll` leaves out.
    """
    if whole_number("draws", draws) < 2:
        raise InputError("The energy score needs at least two draws.")
    particles = whole_number("particles", particles)
    data = imputer.read(truth)
    data.choose(None, fill_all=True)  # a cell whose truth is known does apply
    events, holes = data.scored(True if missing is None else missing)
    sampler = imputer.sampler(data, candidates)
    sampler.check_size(events)
    events, holes = imputer.schema.tiles(events, holes)
    if missing is None and len(events):
        holes = imputer.schema.holes_like(events, private_generator(seed, 0))
    if not (hidden := holes & ~events.isnan()).any():
        raise InputError("No known value is hidden, so there is nothing to score.")
    spreads = sampler.spreads(events).expand(events.shape[1:]).flatten()
    labels = spreads == 0
    baseline = _usual_values(events.flatten(1), spreads == 0)
    holed = hidden.flatten(1).any(1)
    at_once = max(ITEMS_AT_ONCE, sampler.items_together)
    if sampler.items_together == 1:  # otherwise whole items inform the rest
        events = events[holed]
        hidden = hidden[holed]
    generator = private_generator(seed, 1, device=imputer.device)
    totals: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    impossible = 0
    for some, scored in zip(events.split(at_once), hidden.split(at_once), strict=True):
        drawn = sampler.draw(some, scored, draws, generator)
        fills = {
            "model": drawn.flatten(2),
            "mean_fill": baseline.expand(1, len(some), -1),
        }
        for name, fill in fills.items():
            fill, true = (
                (each / spreads.where(~labels, 1)).where(scored.flatten(1), 0)
                for each in (fill, some.flatten(1))
            )
            wrong = fill[..., labels].mode(0).values != true[:, labels] if labels.any() else labels
            sums = {
                "rmse": (fill.mean(0) - true)[:, ~labels].square().sum(),
                "label_error": wrong.sum(),
                "energy": energy_score(fill, true, labels if labels.any() else None).sum(),
            }
            for score, total in sums.items():
                totals[name][score] += float(total)
        bounds = sampler.log_prob(some, scored, particles, generator)
        totals["model"]["nll"] -= float(bounds[bounds.isfinite()].sum())
        impossible += int(bounds.isneginf().sum())
    items = int(holed.sum())
    by_cell = hidden.flatten(1).sum(0)
    counts = {"rmse": int(by_cell[~labels].sum()), "label_error": int(by_cell[labels].sum())}
    counts["nll"] = items - impossible
    scores = {
        name: {
            score: (total / count) ** (0.5 if score == "rmse" else 1)
            for score, total in sums.items()
            if (count := counts.get(score, items))
        }
        for name, sums in totals.items()
    }
    share = float(hidden.sum() / (items * len(by_cell)))
    return {"items": items, "hidden_share": share, "impossible": impossible, **scores}


def _usual_values(events: Tensor, labels: Tensor) -> Tensor:
    """Each cell's mean, or commonest label, over the items whose truth is known there.

    Hidden values count, which flatters the baseline, but one mask for all leaves it no others.
    """
    usual = events.nanmean(0)
    for cell in labels.nonzero()[:, 0]:
        known = events[:, cell][~events[:, cell].isnan()]
        usual[cell] = known.mode().values if len(known) else 0
    return usual
