"""What a table's own dependence says about the shape of its model."""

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
LEAST_NOISE, LEAST_LABEL_NOISE = 0.03, 0.6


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


def latent_features(layout: RowFeatures) -> int:
    """How many features, from the first, the latent is made of.

    Labels give it many sharp modes, which the chain draws better than a flow. So they are left out
    unless they are most of the table.
    """
    return layout.numbers if 2 * layout.numbers >= layout.columns else layout.width


def latent_size(layout: RowFeatures, features: Tensor, known: Tensor, generator: Generator) -> int:
    """How many components stand above those of the table with each column shuffled (Horn, 1965)."""
    width = latent_features(layout)
    standard, owners = standardised(features, known)[:, :width], layout.owners[:width]
    shuffles = torch.rand(len(features), int(owners[-1]) + 1, generator=generator).argsort(0)
    real, chance = (
        leading_axes(each, MAX_SIZED_LATENT, generator)[0]
        for each in (standard, standard.gather(0, shuffles[:, owners]))
    )
    if width > ONE_BLOCK:  # only the latent joins blocks, so strong components must not hide weak
        chance = 1.2 * chance[0] * (1 - (real.cumsum(0) - real) / width)
    return max(1, int((real > 1.05 * chance).cumprod(0).sum()))


def blocks_of(
    layout: RowFeatures, features: Tensor, known: Tensor, latent_dim: int, generator: Generator
) -> tuple[int, ...]:
    """Each column's block. Blocks grow along the strongest correlations that the latent leaves."""
    if layout.width <= ONE_BLOCK:
        return ()
    size = max(16, min(64, 64_000 // layout.width), *layout.widths)
    standard = standardised(features, known)
    axes = leading_axes(standard, latent_dim, generator)[1]
    rest = standardised(standard - standard @ axes @ axes.T, known)
    owners, widths = layout.owners.numpy(), np.array(layout.widths)
    blocks, block = np.full(layout.columns, -1), 0
    strengths = (rest.T @ rest).abs_().numpy()
    while (free := blocks < 0).any():
        pull, room = np.zeros(layout.width, np.float32), size
        while (fitting := (free & (widths <= room))[owners]).any():
            column = owners[np.where(fitting, pull, -1).argmax()]
            blocks[column], free[column] = block, False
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
        cls, features: Tensor, layout: RowFeatures, latent_dim: int, generator: Generator
    ) -> "Components":
        mean, width, read = features.mean(0), layout.width, latent_features(layout)
        centred = (features - mean)[:, :read] / math.sqrt(len(features))
        variance = centred.square().sum(0) + 1e-4
        # A label's levels predict each other exactly, which would tie a factor to that one label.
        least = variance * torch.where(
            torch.arange(read) < layout.numbers, LEAST_NOISE, LEAST_LABEL_NOISE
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
        # Turned so that the latent's coordinates are independent given a row, strongest first.
        strengths, turn = torch.linalg.eigh(loadings.T @ (loadings / noise[:, None]))
        loadings, precision = loadings @ turn.flip(1), 1 + strengths.flip(0)
        projection = loadings / noise[:, None] / precision
        loadings, projection = (
            F.pad(each, (0, 0, 0, width - read)) for each in (loadings, projection)
        )
        return cls(mean, loadings, projection, precision.rsqrt(), noise)

    def encode(self, features: Tensor) -> tuple[Tensor, Tensor]:
        loc = (features - self.mean) @ self.projection
        return loc, self.scale.expand_as(loc)
