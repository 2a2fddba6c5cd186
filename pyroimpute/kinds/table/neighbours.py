"""Which features each column's network should read.

A small table cannot spare the rows that a network needs to learn which inputs say nothing. Tests
can tell that at once. An input that fails them is turned down, not off: a strong relation that
they missed is still learnt, long before chance ones are.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pyroimpute.kinds.table.features import RowFeatures
from pyroimpute.kinds.table.survey import standardised

IDLE_GAIN, RELATED_GAIN = 0.01, 0.5
MOST, MOST_IF_WIDE = 24, 12
CLIP = 2.0  # standard deviations: a few large terms would hide the evidence of many
DIRECTIONS = 2  # that sum up a label's levels


class Neighbours(NamedTuple):
    features: Tensor  # (columns, count), with each column's own among them
    gains: Tensor  # the same shape
    column_gains: Tensor  # (columns,): high if a column matters to any other


def neighbours_of(layout: RowFeatures, features: Tensor, known: Tensor) -> Neighbours:
    """`features` has stand-ins in its holes."""
    rows, width = features.shape
    count = min(width, MOST if layout.columns <= 32 else MOST_IF_WIDE)
    linear = standardised(features, torch.ones_like(known)) * math.sqrt(rows)
    bent = standardised(linear.abs(), known) * math.sqrt(rows)
    both = torch.cat([linear * known, bent], 1)
    strengths = (both.T @ both).abs().view(2, width, 2, width).amax((0, 2))
    own = layout.owners == torch.arange(layout.columns)[:, None]
    evidence, chosen = features.new_zeros(width, width), []
    for mine in own:
        nearest = (
            strengths[mine]
            .amax(0)
            .masked_fill(mine, torch.inf if mine.sum() < count // 2 else -1)
            .topk(count)
            .indices
        )
        chosen.append(nearest.sort().values)
        others, scored = nearest[~mine[nearest]], known[:, mine][:, 0]
        if not len(others) or scored.sum() < 4:
            continue
        inputs = (each[scored][:, others] for each in (linear, bent, known))
        slopes, curves, products = _squared_z_scores(linear[scored][:, mine], *inputs)
        curves = curves.maximum(products.amax(1))
        evidence[mine.nonzero(), others] = slopes.maximum(curves).maximum(evidence[mine][:, others])
        # Two inputs whose product matters to a third each matter to the other.
        evidence[others[:, None], others] = evidence[others][:, others].maximum(products)
    evidence = evidence.maximum(evidence.T)
    by_column = torch.stack([evidence[mine].amax(0) for mine in own])
    chance = 4 * math.log(count) + 1  # about the largest of so many squared z scores
    gains = IDLE_GAIN + (1 - IDLE_GAIN) * ((by_column - chance) / 1.5).sigmoid()
    # A product of two related inputs can hide from the tests, so those are turned down less.
    related = torch.stack([strengths[mine].amax(0) for mine in own]).square() / rows > 2 * chance
    gains = gains.maximum(RELATED_GAIN * related)
    neighbours = torch.stack(chosen)
    return Neighbours(
        neighbours,
        gains.masked_fill(own, 1).gather(1, neighbours),
        gains.masked_fill(own, IDLE_GAIN).amax(1),
    )


def _squared_z_scores(
    targets: Tensor, inputs: Tensor, bent: Tensor, known: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Of each input's slope, of its best other term, and of each pair's product.

    The last two are against the regression's errors, and against their sizes.
    """
    rows, count = inputs.shape
    targets, inputs = targets - targets.mean(0), inputs - inputs.mean(0)
    inverse = (inputs.T @ inputs + (1 + 0.01 * rows) * torch.eye(count).to(inputs)).inverse()
    slopes = inverse @ inputs.T @ targets
    errors = targets - inputs @ slopes
    variance = errors.square().sum(0) / max(1, rows - count) + 1e-6
    partial = (slopes.square() / inverse.diagonal()[:, None] / variance).amax(1)
    if errors.shape[1] > DIRECTIONS:
        errors = errors @ torch.linalg.svd(inputs @ slopes, full_matrices=False).Vh[:DIRECTIONS].T
    inputs, ones = inputs.clamp(-CLIP, CLIP) * known, inputs.new_ones(rows, 1)

    def scores(residuals: Tensor, left: Tensor, right: Tensor) -> Tensor:
        terms = residuals.T[..., None] * left
        return ((terms.mT @ right).square() / (terms.square().mT @ right.square() + 1e-6)).amax(0)

    errors = errors.clamp(-CLIP * variance.mean().sqrt(), CLIP * variance.mean().sqrt())
    errors = errors - errors.mean(0)
    residuals = torch.cat([errors, errors.abs() - errors.abs().mean(0)], 1)
    curves = scores(residuals, torch.cat([inputs, bent], 1), ones).view(2, count).amax(0)
    return partial, curves, scores(residuals, inputs, inputs)
