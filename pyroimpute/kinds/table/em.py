"""Fitting a `RowGaussian` to rows with holes, by stochastic EM."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from pyroimpute.kinds.table.gaussian import RowGaussian, by_cost

SHRINKAGES = (0.0, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 0.95)
FOLDS = 4
LEAST_VARIANCE = 1e-5
VALUES_AT_ONCE = 1 << 22

# From features (n, width) to the location and scale of each row's latent.
Encoder = Callable[[Tensor], tuple[Tensor, Tensor]]


class Moments(NamedTuple):
    """For each member, of features in blocks (x) and latents (z)."""

    mean: Tensor
    latent_mean: Tensor
    xx: Tensor
    xz: Tensor
    zz: Tensor

    def towards(self, other: "Moments", share: float) -> "Moments":
        return Moments(*(own.lerp(new, share) for own, new in zip(self, other, strict=True)))

    def regression(self) -> tuple[Tensor, Tensor]:
        """The loadings of x on z, and the covariance that they leave."""
        loadings = self.xz @ self.zz.inverse()[:, None]
        return loadings, self.xx - loadings @ self.xz.mT


class GaussianFit:
    """`features` and `known` are (members, rows, width). `owners` has each feature's column."""

    def __init__(
        self,
        gaussian: RowGaussian,
        owners: Tensor,
        features: Tensor,
        known: Tensor,
        weights: Tensor | None = None,
    ) -> None:
        self.gaussian, self.features, self.known = gaussian, features, known
        weights = features.new_ones(features.shape[:2]) if weights is None else weights
        self.weights = (weights / weights.sum(1, keepdim=True)).double()
        owners = gaussian.blocked(owners, -1)
        self.same_column = owners[:, None] == owners[..., None]
        rows = known[0].sum(0).clamp(min=1)
        # A level or a value that some rows share could look exactly determined by chance.
        values = features[0].where(known[0], torch.nan)
        commonest = (values == values.nanmedian(0).values).sum(0) / rows
        self.ridge = gaussian.blocked(LEAST_VARIANCE + 2 * commonest / rows, 1.0).double()
        # With few rows for a block's size, holes drawn from the fit would only confirm it.
        crowding = gaussian.slots.shape[1] / float(rows.float().median())
        self.least_shrinkage = min(0.5, crowding**3)
        # With many, shrinking gains little, and would bias the estimate of a weak relation.
        self.most_shrinkage = (8 * crowding) ** 2 if crowding < 0.09 else 1
        self.shrinkage = self.least_shrinkage

    def run(self, encoder: Encoder, steps: int, averaged: int, generator: Generator) -> None:
        """Ends with the Gaussian set from the last steps' moments, and holes drawn from it."""
        moments = None
        for step in range(steps):
            latest = self._moments(encoder, self.weights)
            share = 1 / max(1, step + 1 - steps + averaged)
            moments = moments.towards(latest, share) if moments else latest
            self._set(moments)
            self.features = drawn(self.gaussian, self.features, self.known, generator)

    def choose_shrinkage(self, encoder: Encoder) -> None:
        """How far to shrink towards independence given z, by the likelihood of held-out rows."""
        rows = self.weights.shape[1]
        choices = sorted(
            {min(max(each, self.least_shrinkage), self.most_shrinkage) for each in SHRINKAGES}
        )
        losses = self.weights.new_zeros(len(choices))
        for fold in range(min(FOLDS, rows // 4)):
            held = torch.arange(rows, device=losses.device) % FOLDS == fold
            fitted, test = (
                self._moments(encoder, each / each.sum(1, keepdim=True)).regression()[1]
                for each in (self.weights * ~held, self.weights * held)
            )
            for index, shrinkage in enumerate(choices):
                root = torch.linalg.cholesky(self._shrunk(fitted, shrinkage))
                misfit = torch.cholesky_solve(test, root).diagonal(0, -2, -1).sum()
                losses[index] += misfit + 2 * root.diagonal(0, -2, -1).log().sum()
        self.shrinkage = choices[int(losses.argmin())]

    def _moments(self, encoder: Encoder, weights: Tensor) -> Moments:
        shape = (*weights.shape, -1)
        z, scale = (each.reshape(shape).double() for each in encoder(self.features.flatten(0, 1)))
        x, weights = (
            self.gaussian.blocked(self.features, 0).double().transpose(1, 2),
            weights[..., None],
        )
        mean, latent_mean = (x * weights[:, None]).sum(2), (z * weights).sum(1)
        x = (x - mean[:, :, None]) * weights[:, None].sqrt()
        z = (z - latent_mean[:, None]) * weights.sqrt()
        noise = (scale.square() * weights).sum(1).diag_embed()
        return Moments(mean, latent_mean, x.mT @ x, x.mT @ z[:, None], z.mT @ z + noise)

    def _shrunk(self, covariance: Tensor, shrinkage: float) -> Tensor:
        return covariance.lerp(covariance * self.same_column, shrinkage) + self.ridge.diag_embed()

    def _set(self, moments: Moments) -> None:
        loadings, rest = moments.regression()
        precision = torch.cholesky_inverse(
            torch.linalg.cholesky(self._shrunk(rest, self.shrinkage))
        )
        values = {
            "mean": moments.mean - (loadings * moments.latent_mean[:, None, None]).sum(-1),
            "loadings": loadings,
            "precision": precision,
            "latent_mean": moments.latent_mean,
            "latent_precision": moments.zz.inverse(),
        }
        for name, value in values.items():
            buffer = self.gaussian.get_buffer(name)
            buffer.copy_(value.reshape(buffer.shape))


def drawn(gaussian: RowGaussian, features: Tensor, known: Tensor, generator: Generator) -> Tensor:
    """Features (members, rows, width) with fresh draws in their holes."""
    members, _, width = features.shape
    order = by_cost(known[0], ~known[0])
    lot = VALUES_AT_ONCE // (members * gaussian.slots.numel() * gaussian.slots.shape[1])
    features = features.clone()
    for rows in order.split(max(1, min(lot, 2048 // members))) if len(order) else ():
        given, seen = features[:, rows].flatten(0, 1), known[:, rows].flatten(0, 1)
        features[:, rows] = gaussian(given, seen, ~seen).draw(generator).view(members, -1, width)
    return features
