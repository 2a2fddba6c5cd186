"""What a table's own dependence says about its model: the latent, the blocks and the inputs."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from pyroimpute.kinds.table.features import RowFeatures

MAX_SIZED_LATENT = 64
FACTOR_STEPS = 25
ONE_BLOCK = 160  # features
# Of a feature's variance, given the latent. A sharper latent would leave the flow too much to do.
LEAST_NOISE = 0.03
LEAST_LABEL_NOISE = 0.6
IDLE_GAIN = 0.01
RELATED_GAIN = 0.5
MOST = 24
MOST_IF_WIDE = 12
CLIP = 2.0  # standard deviations: a few large terms would hide the evidence of many
DIRECTIONS = 2  # that sum up a label's levels


def standardised(features: Tensor, known: Tensor) -> Tensor:
    """With zeros in the holes, and columns of length 1."""
    count = known.sum(0).clamp(min=1)
    centred = (features - (features * known).sum(0) / count) * known
    return centred / centred.norm(dim=0).clamp(min=1e-6)


def leading_axes(rows: Tensor, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """The largest eigenvalues of rowsᵀ rows and their vectors, by subspace iteration."""
    width = rows.shape[1]
    axes = (
        torch.eye(width).to(rows) if width <= ONE_BLOCK else _iterated(rows, count + 8, generator)
    )
    projected = (rows @ axes).double()
    values, vectors = torch.linalg.eigh(projected.T @ projected)
    return values.flip(0)[:count].float(), axes @ vectors.flip(1)[:, :count].float()


def _iterated(rows: Tensor, count: int, generator: Generator) -> Tensor:
    axes = torch.randn(rows.shape[1], count, generator=generator).to(rows)
    for _ in range(4):
        axes = torch.linalg.qr(rows.T @ (rows @ axes)).Q
    return axes


def latent_features(row: RowFeatures) -> int:
    """How many features, from the first, the latent is made of.

    Labels give it many sharp modes, which the chain draws better than a flow. So they are left out
    unless they are most of the table.
    """
    return row.numbers if 2 * row.numbers >= row.columns else row.width


def latent_size(row: RowFeatures, features: Tensor, known: Tensor, generator: Generator) -> int:
    """How many components stand above those of the table with each column shuffled (Horn, 1965)."""
    width = latent_features(row)
    standard = standardised(features, known)[:, :width]
    owners = row.owners[:width]
    shuffles = torch.rand(len(features), int(owners[-1]) + 1, generator=generator).argsort(0)
    real, chance = (
        leading_axes(each, MAX_SIZED_LATENT, generator)[0]
        for each in (standard, standard.gather(0, shuffles[:, owners]))
    )
    if width > ONE_BLOCK:  # only the latent joins blocks, so strong components must not hide weak
        chance = 1.2 * chance[0] * (1 - (real.cumsum(0) - real) / width)
    return max(1, int((real > 1.05 * chance).cumprod(0).sum()))


def blocks_of(
    row: RowFeatures, features: Tensor, known: Tensor, latent_dim: int, generator: Generator
) -> tuple[int, ...]:
    """Each column's block. Blocks grow along the strongest correlations that the latent leaves."""
    if row.width <= ONE_BLOCK:
        return ()
    size = max(16, min(64, 64_000 // row.width), *row.widths)
    standard = standardised(features, known)
    axes = leading_axes(standard, latent_dim, generator)[1]
    rest = standardised(standard - standard @ axes @ axes.T, known)
    owners = row.owners.numpy()
    widths = np.array(row.widths)
    blocks = np.full(row.columns, -1)
    block = 0
    strengths = (rest.T @ rest).abs_().numpy()
    while (free := blocks < 0).any():
        pull = np.zeros(row.width, np.float32)
        room = size
        while (fitting := (free & (widths <= room))[owners]).any():
            column = owners[np.where(fitting, pull, -1).argmax()]
            blocks[column] = block
            free[column] = False
            pull = np.maximum(pull, strengths[owners == column].max(0))
            room -= widths[column]
        block += 1
    return tuple(blocks.tolist())


class Components(NamedTuple):
    """A factor model, which is the best linear VAE. It is fitted by EM from the leading axes."""

    mean: Tensor
    loadings: Tensor  # (width, latent_dim)
    projection: Tensor  # the same shape, and gives the latent's mean
    scale: Tensor  # of the latent, given a row
    noise: Tensor  # each feature's variance, given the latent

    @classmethod
    def of(
        cls, features: Tensor, row: RowFeatures, latent_dim: int, generator: Generator
    ) -> "Components":
        mean = features.mean(0)
        width = row.width
        read = latent_features(row)
        centred = (features - mean)[:, :read] / math.sqrt(len(features))
        variance = centred.square().sum(0) + 1e-4
        # A label's levels predict each other exactly, which would tie a factor to that one label.
        least = variance * torch.where(
            torch.arange(read) < row.numbers, LEAST_NOISE, LEAST_LABEL_NOISE
        )
        values, axes = leading_axes(centred, min(latent_dim, read), generator)
        values, axes = (F.pad(each, (0, latent_dim - len(values))) for each in (values, axes))
        rest = (variance.sum() - values.sum()) / max(1, read - latent_dim)
        loadings = axes * (values - rest).maximum(0.1 * values).sqrt()
        noise = (variance - loadings.square().sum(1)).maximum(least)
        identity = torch.eye(latent_dim).to(features)
        for _ in range(FACTOR_STEPS):
            covariance = (identity + loadings.T @ (loadings / noise[:, None])).inverse()
            latents = centred @ (loadings / noise[:, None] @ covariance)
            products = centred.T @ latents
            loadings = products @ (covariance + latents.T @ latents).inverse()
            noise = (variance - (loadings * products).sum(1)).maximum(least)
        # Rotated so that the latent's coordinates are independent given a row, strongest first.
        strengths, rotation = torch.linalg.eigh(loadings.T @ (loadings / noise[:, None]))
        loadings = loadings @ rotation.flip(1)
        precision = 1 + strengths.flip(0)
        projection = loadings / noise[:, None] / precision
        loadings, projection = (
            F.pad(each, (0, 0, 0, width - read)) for each in (loadings, projection)
        )
        return cls(mean, loadings, projection, precision.rsqrt(), noise)

    def encode(self, features: Tensor) -> tuple[Tensor, Tensor]:
        loc = (features - self.mean) @ self.projection
        return loc, self.scale.expand_as(loc)


class Neighbours(NamedTuple):
    features: Tensor  # (columns, count), with each column's own among them
    gains: Tensor  # the same shape
    column_gains: Tensor  # (columns,): high if a column matters to any other


def neighbours_of(row: RowFeatures, features: Tensor, known: Tensor) -> Neighbours:
    """Which features each column's network should read. `features` has stand-ins in its holes.

    A small table cannot spare the rows that a network needs to learn which inputs say nothing.
    Tests can tell that at once. An input that fails them is turned down, not off: a strong
    relation that they missed is still learnt, long before chance ones are.
    """
    rows, width = features.shape
    count = min(width, MOST if row.columns <= 32 else MOST_IF_WIDE)
    linear = standardised(features, torch.ones_like(known)) * math.sqrt(rows)
    bent = standardised(linear.abs(), known) * math.sqrt(rows)
    both = torch.cat([linear * known, bent], 1)
    strengths = (both.T @ both).abs().view(2, width, 2, width).amax((0, 2))
    own = row.owners == torch.arange(row.columns)[:, None]
    evidence = features.new_zeros(width, width)
    chosen = []
    for mine in own:
        nearest = (
            strengths[mine]
            .amax(0)
            .masked_fill(mine, torch.inf if mine.sum() < count // 2 else -1)
            .topk(count)
            .indices
        )
        chosen.append(nearest.sort().values)
        others = nearest[~mine[nearest]]
        scored = known[:, mine][:, 0]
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
    targets = targets - targets.mean(0)
    inputs = inputs - inputs.mean(0)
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
