"""One Gaussian over a row's features and its latent, fitted by EM and conditioned on any holes.

A network is slow to learn a regression for every pattern of holes, and on a small table it never
does. This gives it them all, and it learns what is left.

    z ~ N(latent_mean, latent_precision⁻¹)        x | z ~ N(mean + loadings z, precision⁻¹)

The precision is block diagonal. A narrow table is one block. In a wide one, blocks hold the columns
that are most related, and only the latent joins them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from pyro.distributions import constraints
from torch import Generator, Tensor, nn
from torch.distributions import Transform
from torch.linalg import solve_triangular
from torch.nn import functional as F

from pyroimpute.layers import register_constants

SHRINKAGES = (0.0, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 0.95)
FOLDS = 4
LEAST_VARIANCE = 1e-5
VALUES_AT_ONCE = 1 << 22
# From features (n, width) to the location and scale of each row's latent.
Encoder = Callable[[Tensor], tuple[Tensor, Tensor]]


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """(n, a, b) by (..., n, b), without copying the matrices for each of the leading axes."""
    flat = vectors.reshape(-1, *vectors.shape[-2:]).permute(1, 2, 0)
    if flat.shape[2] == 1:  # a product of very small matrices is slower than this
        return (matrices * vectors[..., None, :]).sum(-1)
    return matrices.bmm(flat).permute(2, 0, 1).reshape(*vectors.shape[:-1], -1)


class Unwhitening(Transform):
    """z = loc + root⁻ᵀ x, for n lower triangular roots of precision matrices."""

    domain = codomain = constraints.real_vector
    bijective = True

    def __init__(self, loc: Tensor, root: Tensor, inverse_root: Tensor) -> None:
        super().__init__()
        self.loc = loc
        self.root = root
        self.inverse_root = inverse_root

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + _times(self.inverse_root.mT, x + torch.zeros_like(self.loc))

    def _inverse(self, y: Tensor) -> Tensor:
        return _times(self.root.mT, y.to(self.loc) - self.loc)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.root.diagonal(0, -2, -1).log().sum(-1).expand(y.shape[:-1])


class Conditional(NamedTuple):
    """The Gaussian for n rows, given their seen features.

    Each block's unseen features are packed into h places, with the first to be drawn last.
    """

    latent: Unwhitening  # carries standard normal noise to z | seen
    given: Tensor  # (n, width): the features, of which only the seen inform the rest of these
    features: Tensor  # (n, blocks * h): the feature in each place, or `width` for none
    places: Tensor  # (n, width): the reverse
    offsets: Tensor  # (n, blocks * h): the means at z = 0
    loadings: Tensor  # (n, blocks * h, latent_dim)
    roots: Tensor  # (n, blocks, h, h): upper triangular, and whitens what z leaves
    ensemble_size: int

    def mean(self, latent: Tensor) -> Tensor:
        """(..., n, width): the seen features, and the others' means given those and z."""
        return self._unpacked(self.offsets + _times(self.loadings, latent))

    def draw(self, generator: Generator) -> Tensor:
        def noise(like: Tensor) -> Tensor:
            return torch.randn(like.shape, generator=generator).to(like)

        means = self.offsets + _times(self.loadings, self.latent(noise(self.latent.loc)))
        rest = solve_triangular(self.roots, noise(self.roots[..., :1]), upper=True)
        return self._unpacked(means + rest.flatten(1))

    def regressions(self) -> tuple[Tensor, Tensor]:
        """For each place: its slopes on the places drawn before it, and the spread they leave."""
        above = -self.roots.new_ones(self.roots.shape[-2:]).triu_(1)
        diagonal = self.roots.diagonal(0, -2, -1)
        return (self.roots * above).div_(diagonal[..., None]), 1 / diagonal.flatten(1)

    def _unpacked(self, packed: Tensor) -> Tensor:
        places = self.places.expand(*packed.shape[:-1], -1)
        return self.given.where(places < 0, packed.gather(-1, places.clamp(min=0)))


class RowGaussian(nn.Module):
    """In a stack of members each buffer has them first, and rows come a member at a time."""

    mean: Tensor
    loadings: Tensor
    precision: Tensor
    latent_mean: Tensor
    latent_precision: Tensor
    slots: Tensor  # (blocks, size): each block's features, padded with `width`

    def __init__(self, slots: np.ndarray, latent_dim: int) -> None:
        super().__init__()
        blocks, size = slots.shape
        register_constants(self, slots=slots)
        self.register_buffer("mean", torch.zeros(blocks, size))
        self.register_buffer("loadings", torch.zeros(blocks, size, latent_dim))
        self.register_buffer("precision", torch.zeros(blocks, size, size))
        self.register_buffer("latent_mean", torch.zeros(latent_dim))
        self.register_buffer("latent_precision", torch.zeros(latent_dim, latent_dim))

    def blocked(self, features: Tensor, padding: float) -> Tensor:
        """(..., width) as (..., blocks, size)."""
        return F.pad(features, (0, 1), value=padding)[..., self.slots]

    def forward(self, features: Tensor, seen: Tensor, hidden: Tensor) -> Conditional:
        """All are (n, width). Features that are neither seen nor hidden are summed out."""
        rows, width = features.shape
        blocks, size = self.slots.shape
        latent_dim = self.latent_mean.shape[-1]
        # Near-exact relations make the precision too ill-conditioned for single precision.
        precision = self.precision.view(-1, blocks, size, size).double()
        ensemble_size = len(precision)
        loadings = self.loadings.view(ensemble_size, blocks, size, latent_dim).double()
        mean = self.mean.view(ensemble_size, 1, blocks, size).double()
        prior = self.latent_precision.view(ensemble_size, latent_dim, latent_dim).double()
        pulls = precision @ loadings

        def by_member(cells: Tensor, padding: float) -> Tensor:
            return self.blocked(cells, padding).view(ensemble_size, -1, blocks, size)

        order, unseen = _packing(by_member(2 * seen.byte() + hidden, 2))
        shifts = (by_member(features, 0) - mean) * by_member(seen, 0)
        forces = (shifts.transpose(1, 2) @ precision).transpose(1, 2)

        which = torch.arange(ensemble_size * blocks, device=order.device).view(
            ensemble_size, 1, blocks, 1
        )
        flat = which * size + order
        root = _cholesky(self.precision.view_as(precision), flat, order, unseen)
        sides = torch.cat(
            [F.embedding(flat, pulls.flatten(0, 2)), forces.gather(3, order)[..., None]], -1
        )
        halves = solve_triangular(root, sides * unseen[..., None], upper=False)
        solved = solve_triangular(root.mT, halves, upper=True)

        halves = halves.flatten(2, 3)
        lost = halves[..., :-1].mT @ halves
        whole = prior + loadings.flatten(1, 2).mT @ pulls.flatten(1, 2)
        pull = self.latent_mean.view(ensemble_size, 1, latent_dim).double() @ prior
        pull = pull + shifts.flatten(2) @ pulls.flatten(1, 2) - lost[..., -1]
        latent = _unwhitening((whole[:, None] - lost[..., :-1]).flatten(0, 1), pull.flatten(0, 1))

        packed = self.slots.expand(*order.shape[:3], -1).gather(3, order)
        packed = packed.where(unseen, width).view(rows, -1)
        counting = torch.arange(packed.shape[1], device=packed.device).expand_as(packed)
        places = packed.new_full((rows, width + 1), -1).scatter_(1, packed, counting)[:, :width]
        return Conditional(
            latent,
            features,
            packed,
            places,
            (mean.take(flat) - solved[..., -1]).view(rows, -1).float(),
            solved[..., :-1].float().reshape(rows, packed.shape[1], latent_dim),
            root.mT.flatten(0, 1).float().contiguous(),
            ensemble_size,
        )


def _packing(states: Tensor) -> tuple[Tensor, Tensor]:
    """Each block's unknown slots (0) and then its hidden ones (1), and which of those are real."""
    states, order = states.sort(stable=True)
    most = max(1, int((states < 2).sum(-1).max()))
    return order[..., :most].contiguous(), states[..., :most] < 2


def _cholesky(precision: Tensor, flat: Tensor, order: Tensor, unseen: Tensor) -> Tensor:
    """Of the precision among each row's unseen features, padded with the identity."""
    rows = F.embedding(flat, precision.flatten(0, 2))
    among = rows.gather(-1, order[..., None, :].expand(*order.shape, -1))
    # Only one triangle is read, and the padding comes last.
    among.mul_(unseen.to(among)[..., None, :])
    among.diagonal(0, -2, -1).add_(~unseen)
    return torch.linalg.cholesky_ex(among.double().mT).L


def _unwhitening(precision: Tensor, pull: Tensor) -> Unwhitening:
    root = torch.linalg.cholesky_ex(precision).L
    identity = torch.eye(root.shape[-1]).to(root)
    inverse = solve_triangular(root, identity, upper=False)
    loc = _times(inverse.mT, _times(inverse, pull))
    return Unwhitening(loc.float(), root.float(), inverse.float())


def slots_of(owners: np.ndarray, blocks: Sequence[int], steps: np.ndarray) -> np.ndarray:
    """Each block's features, from the last to be drawn to the first."""
    own_blocks = np.take(blocks, owners)
    own_steps = np.take(steps, owners)
    sizes = np.bincount(own_blocks)
    slots = np.full((len(sizes), sizes.max()), len(owners))
    for block, features in enumerate(
        np.split(np.lexsort((-own_steps, own_blocks)), sizes.cumsum()[:-1])
    ):
        slots[block, : len(features)] = features
    return slots


def by_cost(seen: Tensor, wanted: Tensor) -> Tensor:
    """The rows with a wanted cell, fewest unseen first: a batch costs what its worst row does."""
    rows = wanted.any(1).nonzero()[:, 0]
    return rows[(~seen[rows]).sum(1).argsort(stable=True)]


class Statistics(NamedTuple):
    """For each member, of features in blocks (x) and latents (z)."""

    mean: Tensor
    latent_mean: Tensor
    xx: Tensor
    xz: Tensor
    zz: Tensor

    def towards(self, other: "Statistics", share: float) -> "Statistics":
        return Statistics(*(own.lerp(new, share) for own, new in zip(self, other, strict=True)))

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
        self.gaussian = gaussian
        self.features = features
        self.known = known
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
            self.features = with_holes_drawn(self.gaussian, self.features, self.known, generator)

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

    def _moments(self, encoder: Encoder, weights: Tensor) -> Statistics:
        shape = (*weights.shape, -1)
        z, scale = (each.reshape(shape).double() for each in encoder(self.features.flatten(0, 1)))
        x = self.gaussian.blocked(self.features, 0).double().transpose(1, 2)
        weights = weights[..., None]
        mean = (x * weights[:, None]).sum(2)
        latent_mean = (z * weights).sum(1)
        x = (x - mean[:, :, None]) * weights[:, None].sqrt()
        z = (z - latent_mean[:, None]) * weights.sqrt()
        noise = (scale.square() * weights).sum(1).diag_embed()
        return Statistics(mean, latent_mean, x.mT @ x, x.mT @ z[:, None], z.mT @ z + noise)

    def _shrunk(self, covariance: Tensor, shrinkage: float) -> Tensor:
        return covariance.lerp(covariance * self.same_column, shrinkage) + self.ridge.diag_embed()

    def _set(self, moments: Statistics) -> None:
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


def with_holes_drawn(
    gaussian: RowGaussian, features: Tensor, known: Tensor, generator: Generator
) -> Tensor:
    """Features (members, rows, width) with fresh draws in their holes."""
    ensemble_size, _, width = features.shape
    order = by_cost(known[0], ~known[0])
    at_once = VALUES_AT_ONCE // (ensemble_size * gaussian.slots.numel() * gaussian.slots.shape[1])
    features = features.clone()
    for rows in order.split(max(1, min(at_once, 2048 // ensemble_size))) if len(order) else ():
        given = features[:, rows].flatten(0, 1)
        seen = known[:, rows].flatten(0, 1)
        features[:, rows] = (
            gaussian(given, seen, ~seen).draw(generator).view(ensemble_size, -1, width)
        )
    return features
