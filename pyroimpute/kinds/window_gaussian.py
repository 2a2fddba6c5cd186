"""The first guess along time: one Gaussian over a window of (time, column), given what is seen.

It is a row's Gaussian with lags. With one column it is linear prediction, from both sides of a gap.
"""

from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn
from torch.linalg import solve_triangular
from torch.nn import functional as F

VALUES_AT_ONCE = 1 << 21
EM_STEPS = 6
WINDOWS_PER_CELL = 6
LEAST_VARIANCE = 1e-6


class Guess(NamedTuple):
    mean: Tensor  # a seen cell's is its value
    spread: Tensor  # and its standard deviation is 0


class WindowGaussian(nn.Module):
    """Series are (n, time, columns), of any length, with values of about unit spread."""

    mean: Tensor
    root: Tensor  # the covariance's Cholesky factor, which single precision can hold

    def __init__(self, length: int, columns: int) -> None:
        super().__init__()
        self.length = length
        self.columns = columns
        self.register_buffer("mean", torch.zeros(length * columns))
        self.register_buffer("root", torch.zeros(length * columns, length * columns))
        self.root.diagonal().fill_(1)

    def forward(self, values: Tensor, seen: Tensor) -> Guess:
        """Each moment is guessed in the window where it is nearest to the middle."""
        moments = torch.arange(values.shape[1], device=values.device)
        length = min(self.length, len(moments))
        stride = length if length == len(moments) else max(1, length // 2)
        starts = (moments[::stride] - (length - stride) // 2).clamp(0, len(moments) - length)
        places = starts[:, None] + moments[:length]
        windows = (each[:, places].flatten(0, 1).flatten(1) for each in (values, seen))
        owners = moments // stride
        mean, spread = (
            each.view(len(values), *places.shape, -1)[:, owners, moments - starts[owners]]
            for each in self._conditioned(*windows, None)
        )
        return Guess(mean, spread)

    @torch.no_grad()
    def fit(
        self,
        values: Tensor,
        seen: Tensor,
        weights: Tensor,
        generator: Generator,
        exchangeable: bool = False,
    ) -> None:
        """By stochastic EM, from `values` with a rough guess in their holes.

        `weights` is (n, time - length + 1), for each window. In `exchangeable` series the order
        means nothing, and the Gaussian is that of a random effect.
        """
        # An interpolation is too smooth, and EM is slow to leave a variance that is too small.
        rough = torch.randn(values.shape, generator=generator, device=values.device)
        values = (values + 0.1 * rough * ~seen).contiguous()
        steps = 0 if seen.all() else EM_STEPS
        mean, covariance = self._moments(values, weights)
        for step in range(steps):
            self._set(mean, covariance, weights, exchangeable)
            latest = self._moments(self._drawn(values, seen, generator), weights)
            share = 1 / max(1, step - steps + 4)  # the last three are averaged
            mean = mean.lerp(latest[0], share)
            covariance = covariance.lerp(latest[1], share)
        self._set(mean, covariance, weights, exchangeable)

    def _moments(self, values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        size = len(self.mean)
        total = values.new_zeros(size, dtype=torch.float64)
        products = values.new_zeros((size, size), dtype=torch.float64)
        windows = values.flatten(1).unfold(1, size, self.columns)
        for some in weights.nonzero().split(VALUES_AT_ONCE // size):
            at = tuple(some.T)
            chosen = windows[at].double()
            weighted = chosen * (weights[at] / weights.sum())[:, None]
            total += weighted.sum(0)
            products += weighted.T @ chosen
        return total, products - total.outer(total)

    def _set(self, mean: Tensor, covariance: Tensor, weights: Tensor, exchangeable: bool) -> None:
        size = len(mean)
        if exchangeable and self.length > 1:
            blocks = covariance.view(self.length, self.columns, self.length, self.columns)
            within = blocks.diagonal(0, 0, 2).mean(-1)
            between = (blocks.sum((0, 2)) / self.length - within) / (self.length - 1)
            strengths, axes = torch.linalg.eigh(between)
            same = torch.eye(self.length).to(mean)
            shared = axes * strengths.clamp(min=0) @ axes.T
            covariance = same.kron((within - between).contiguous()) + (same * 0 + 1).kron(shared)
            mean = mean.view(self.length, -1).mean(0).repeat(self.length)
            size = 2 * self.columns
        identity = torch.eye(len(mean)).to(mean)
        covariance = covariance + LEAST_VARIANCE * identity
        # Each cell's own noise is raised as far as chance relations could have lowered it.
        crowding = size * float(weights.square().sum() / weights.sum() ** 2)
        noise = 1 / torch.linalg.inv(covariance).diagonal()
        self.mean.copy_(mean)
        self.root.copy_(torch.linalg.cholesky(covariance + identity * noise * crowding))

    def _drawn(self, values: Tensor, seen: Tensor, generator: Generator) -> Tensor:
        """From start to end, each stretch given the one drawn before it and what is seen ahead."""
        values = values.clone()
        seen = seen.clone()
        last = values.shape[1] - self.length
        stride = max(1, self.length // 4)
        for start in [*range(0, last, stride), last]:
            window = slice(start, start + self.length)
            given = values[:, window].flatten(1), seen[:, window].flatten(1)
            values[:, window] = self._conditioned(*given, generator)[0].view_as(values[:, window])
            seen[:, : start + max(1, self.length - stride)] = True
        return values

    def _conditioned(self, values: Tensor, seen: Tensor, generator: Generator | None) -> Guess:
        """For windows (n, cells). With a generator the mean is a draw, and there is no spread."""
        size = values.shape[1]
        root = self.root[:size, :size].double()
        covariance = root @ root.T
        precision = torch.cholesky_inverse(root)
        mean = values.clone()
        spread = torch.zeros_like(values)
        counts = seen.sum(1)
        order = counts.argsort()[: int((counts < size).sum())]
        at_once = max(1, 4 * VALUES_AT_ONCE // size**2)
        for some in order.split(at_once) if len(order) else ():
            centre = self.mean[:size].double().expand(len(some), -1)
            if generator:  # a draw from the prior, which conditioning then moves
                noise = torch.randn(centre.shape, generator=generator, device=values.device)
                centre = centre + noise.double() @ root.T
            shifts = (values[some] - centre).where(seen[some], 0)
            if counts[some[-1]] < 0.4 * size:
                moves, variance = _from_seen(covariance, shifts, seen[some], not generator)
            else:
                moves, variance = _among_holes(precision, shifts, seen[some], not generator)
            mean[some] = values[some].where(seen[some], (centre + moves).to(values))
            spread[some] = variance.clamp(min=LEAST_VARIANCE).sqrt().to(values) * ~seen[some]
        return Guess(mean, spread)


def window_length(lengths: Tensor, columns: int, most: int) -> int:
    """The longest window, of at most that many cells, that series of these lengths can teach."""
    choices = torch.arange(1, max(2, most // columns) + 1)
    distinct, counts = lengths.cpu().unique(return_counts=True)
    windows = ((distinct - choices[:, None] + 1).clamp(min=0) * counts).sum(1)
    return max(1, int((windows >= WINDOWS_PER_CELL * columns * choices).sum()))


def _packed(matrix: Tensor, marks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each window's marked cells, which of those are real, and the root of their matrix."""
    most = max(1, int(marks.sum(1).max()))
    real, cells = (each[:, :most] for each in marks.sort(descending=True, stable=True))
    # The padding is given rows of the identity.
    spare = torch.arange(len(matrix), len(matrix) + most, device=marks.device)
    padded = torch.block_diag(matrix, torch.eye(most).to(matrix))
    places = cells.where(real, spare)
    among = padded.take(places[:, :, None] * len(padded) + places[:, None])
    return cells, real, torch.linalg.cholesky_ex(among).L


def _from_seen(
    covariance: Tensor, shifts: Tensor, seen: Tensor, with_variance: bool
) -> tuple[Tensor, Tensor]:
    """The quicker way where few cells are seen."""
    cells, real, root = _packed(covariance, seen)
    pulls = torch.cholesky_solve(shifts.gather(1, cells)[..., None], root)[..., 0]
    variance = covariance.diagonal().expand_as(shifts)
    if with_variance:
        across = F.embedding(cells, covariance) * real[..., None]
        variance = variance - solve_triangular(root, across, upper=False).square_().sum(1)
    return torch.zeros_like(shifts).scatter_(1, cells, pulls) @ covariance, variance


def _among_holes(
    precision: Tensor, shifts: Tensor, seen: Tensor, with_variance: bool
) -> tuple[Tensor, Tensor]:
    cells, _, root = _packed(precision, ~seen)
    forces = (shifts @ precision).gather(1, cells)
    moves = -torch.cholesky_solve(forces[..., None], root)[..., 0]
    variance = torch.zeros_like(shifts)
    if with_variance:
        inverse = solve_triangular(root, torch.eye(root.shape[-1]).to(root), upper=False)
        variance.scatter_(1, cells, inverse.square_().sum(1))
    return torch.zeros_like(shifts).scatter_(1, cells, moves), variance
