"""The first guess along time: one Gaussian over a window of (time, column), given what is seen.

It is a row's Gaussian with lags. With one column it is linear prediction, from both sides of a gap.
"""

import math
from typing import Literal, NamedTuple

import torch
from torch import Generator, Tensor, nn
from torch.linalg import solve_triangular
from torch.nn import functional as F

VALUES_AT_ONCE = 1 << 21
EM_STEPS = 6
EVIDENCE_STEPS = 6
PRUNING = 0.3  # slopes' worth of evidence that a lag must pay for
REVERSED_SHARE = 0.2  # series are much the same backwards, which steadies the estimate
WINDOWS_PER_CELL = 6
LEAST_VARIANCE = 1e-6

# Stationary series are alike at every moment. In exchangeable ones the order means nothing, and the
# Gaussian is that of a random effect.
Symmetry = Literal["none", "stationary", "exchangeable"]


class Guess(NamedTuple):
    mean: Tensor  # a seen cell's is its value
    spread: Tensor  # and its standard deviation is 0
    tie: Tensor  # the correlation of its error with that of the moment before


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
        given, marks = (each[:, places].flatten(0, 1).flatten(1) for each in (values, seen))
        owners = moments // stride
        mean, spread, tie = (
            each.view(len(values), *places.shape, -1)[:, owners, moments - starts[owners]]
            for each in self._leading(length).given(given, marks)
        )
        return Guess(mean, spread, tie)

    @torch.no_grad()
    def fit(
        self,
        values: Tensor,
        seen: Tensor,
        weights: Tensor,
        generator: Generator,
        *,
        count: float,
        symmetry: Symmetry,
    ) -> None:
        """By stochastic EM, from `values` with a rough guess in their holes.

        `weights` is (n, time - length + 1), for each window. They are worth `count` distinct ones.
        """
        # An interpolation is too smooth, and EM is slow to leave a variance that is too small.
        rough = torch.randn(values.shape, generator=generator, device=values.device)
        values = (values + 0.1 * rough * ~seen).contiguous()
        steps = 0 if seen.all() else EM_STEPS
        mean, covariance = self._moments(values, weights)
        for step in range(steps):
            self._set(mean, self._symmetric(covariance, symmetry), count, symmetry)
            latest = self._moments(self._drawn(values, seen, generator), weights, robust=True)
            share = 1 / max(1, step - steps + 4)  # the last three are averaged
            mean = mean.lerp(latest[0], share)
            covariance = covariance.lerp(latest[1], share)
        covariance = self._symmetric(covariance, symmetry)
        if symmetry == "stationary" and self.length > 2:
            covariance = _pruned(covariance, self.length, count * float(seen.float().mean()))
            count = math.inf
        self._set(mean, covariance, count, symmetry)

    def _moments(
        self, values: Tensor, weights: Tensor, robust: bool = False
    ) -> tuple[Tensor, Tensor]:
        size = len(self.mean)
        count = self.mean.new_zeros((), dtype=torch.float64)
        total = values.new_zeros(size, dtype=torch.float64)
        products = values.new_zeros((size, size), dtype=torch.float64)
        windows = values.flatten(1).unfold(1, size, self.columns)
        for some in weights.nonzero().split(VALUES_AT_ONCE // size):
            at = tuple(some.T)
            chosen = windows[at].double()
            own = weights[at].double()
            if robust:  # as under a Student distribution, a wild window counts for less
                white = solve_triangular(self.root, (windows[at] - self.mean).T, upper=False)
                own = own / (0.15 + white.square().mean(0))
            weighted = chosen * own[:, None]
            count += own.sum()
            total += weighted.sum(0)
            products += weighted.T @ chosen
        mean = total / count
        return mean, products / count - mean.outer(mean)

    def _symmetric(self, covariance: Tensor, symmetry: Symmetry) -> Tensor:
        blocks = covariance.view(self.length, self.columns, self.length, self.columns)
        if symmetry == "stationary":
            return covariance.lerp(blocks.flip(0, 2).view_as(covariance), REVERSED_SHARE)
        if symmetry == "none" or self.length == 1:
            return covariance
        within = blocks.diagonal(0, 0, 2).mean(-1)
        between = (blocks.sum((0, 2)) / self.length - within) / (self.length - 1)
        strengths, axes = torch.linalg.eigh(between)
        shared = axes * strengths.clamp(min=0) @ axes.T
        return torch.block_diag(*[within - between] * self.length) + shared.repeat(
            self.length, self.length
        )

    def _set(self, mean: Tensor, covariance: Tensor, count: float, symmetry: Symmetry) -> None:
        identity = torch.eye(len(mean)).to(mean)
        covariance = covariance + LEAST_VARIANCE * identity
        # Each cell's own noise is raised as far as chance relations could have lowered it.
        relations = 2 * self.columns if symmetry == "exchangeable" else len(mean)
        noise = relations / count / torch.linalg.inv(covariance).diagonal()
        self.root.copy_(torch.linalg.cholesky(covariance + noise.diag()))
        if symmetry != "none":
            mean = mean.view(self.length, -1).mean(0).repeat(self.length)
        self.mean.copy_(mean)

    def _drawn(self, values: Tensor, seen: Tensor, generator: Generator) -> Tensor:
        """From start to end, each stretch given the one drawn before it and what is seen ahead."""
        values = values.clone()
        seen = seen.clone()
        gaussian = self._leading(self.length)
        last = values.shape[1] - self.length
        stride = max(1, self.length // 4)
        for start in [*range(0, last, stride), last]:
            window = slice(start, start + self.length)
            given = values[:, window].flatten(1), seen[:, window].flatten(1)
            values[:, window] = gaussian.given(*given, generator)[0].view_as(values[:, window])
            seen[:, : start + max(1, self.length - stride)] = True
        return values

    def _leading(self, length: int) -> "_Gaussian":
        size = length * self.columns
        root = self.root[:size, :size].double()
        return _Gaussian(
            self.mean[:size].double(),
            root,
            root @ root.T,
            torch.cholesky_inverse(root),
            self.columns,
        )


class _Gaussian(NamedTuple):
    mean: Tensor
    root: Tensor
    covariance: Tensor
    precision: Tensor
    columns: int

    def given(self, values: Tensor, seen: Tensor, generator: Generator | None = None) -> Guess:
        """For windows (n, cells). With a generator the mean is a draw, and there is no spread."""
        size = values.shape[1]
        mean = values.clone()
        spread = torch.zeros_like(values)
        tie = torch.zeros_like(values)
        counts = seen.sum(1)
        order = counts.argsort()[: int((counts < size).sum())]
        at_once = max(1, 2 * VALUES_AT_ONCE // size**2)
        for some in order.split(at_once) if len(order) else ():
            centre = self.mean.expand(len(some), -1)
            if generator:  # a draw from the prior, which conditioning then moves
                noise = torch.randn(centre.shape, generator=generator, device=values.device)
                centre = centre + noise.double() @ self.root.T
            shifts = (values[some] - centre).where(seen[some], 0)
            conditioned = self._from_seen if counts[some[-1]] < 0.4 * size else self._among_holes
            moves, covariances = conditioned(shifts, seen[some], not generator)
            mean[some] = values[some].where(seen[some], (centre + moves).to(values))
            if covariances:
                own = covariances[0].clamp(min=LEAST_VARIANCE).sqrt()
                spread[some] = own.to(values)
                tie[some] = (covariances[1] / own / own.roll(self.columns, 1)).to(values)
        return Guess(mean, spread * ~seen, tie * ~(seen | seen.roll(self.columns, 1)))

    def _from_seen(
        self, shifts: Tensor, seen: Tensor, with_errors: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """Each cell's move, its variance, and its covariance with the moment before.

        This is the quicker way where few cells are seen.
        """
        cells, real, root = _packed(self.covariance, seen)
        pulls = torch.cholesky_solve(shifts.gather(1, cells)[..., None], root)[..., 0]
        moves = torch.zeros_like(shifts).scatter_(1, cells, pulls) @ self.covariance
        if not with_errors:
            return moves, []
        half = solve_triangular(
            root, F.embedding(cells, self.covariance) * real[..., None], upper=False
        )
        lag = self.columns
        lagged = self.covariance.diagonal(lag) - (half[..., lag:] * half[..., :-lag]).sum(1)
        return moves, [self.covariance.diagonal() - half.square_().sum(1), F.pad(lagged, (lag, 0))]

    def _among_holes(
        self, shifts: Tensor, seen: Tensor, with_errors: bool
    ) -> tuple[Tensor, list[Tensor]]:
        cells, _, root = _packed(self.precision, ~seen)

        def unpacked(packed: Tensor) -> Tensor:
            return torch.zeros_like(shifts).scatter_(1, cells, packed)

        forces = (shifts @ self.precision).gather(1, cells)
        moves = unpacked(-torch.cholesky_solve(forces[..., None], root)[..., 0])
        if not with_errors:
            return moves, []
        half = solve_triangular(root, torch.eye(root.shape[-1]).to(root), upper=False).mT
        before = ((~seen).cumsum(1) - 1).clamp(min=0).gather(1, (cells - self.columns).clamp(min=0))
        earlier = half[torch.arange(len(half), device=half.device)[:, None], before]
        lagged = unpacked((half * earlier).sum(2))
        lagged[:, : self.columns] = 0
        return moves, [unpacked(half.square_().sum(2)), lagged]


def window_length(lengths: Tensor, columns: int, most: int) -> int:
    """The longest window, of at most that many cells, that series of these lengths can teach."""
    choices = torch.arange(1, max(2, most // columns) + 1)
    distinct, counts = lengths.cpu().unique(return_counts=True)
    windows = ((distinct - choices[:, None] + 1).clamp(min=0) * counts).sum(1)
    return max(1, int((windows >= WINDOWS_PER_CELL * columns * choices).sum()))


def _pruned(covariance: Tensor, length: int, count: float) -> Tensor:
    """The covariance of the autoregression that keeps only the lags which the data supports.

    Each column is regressed on the window before it. A slope's prior variance is the product of one
    for its lag and one for its pair of columns, and both are set by the evidence (MacKay, 1992).
    """
    size = len(covariance)
    columns = size // length
    identity = torch.eye(size).to(covariance)
    covariance = covariance + LEAST_VARIANCE * identity
    pruning = max(PRUNING, 1.5 / columns)  # few columns have few slopes to outvote a chance one
    slopes = covariance.new_zeros(columns, size)
    noise = covariance.diagonal()[-columns:] / 10
    lags = covariance.new_full((2, length), 0.01)  # a column's own, and the others'
    pairs = covariance.new_ones(columns, columns)
    others = 1 - torch.eye(columns, dtype=torch.long, device=covariance.device)
    for _ in range(max(EVIDENCE_STEPS, 16 // columns)):
        priors = (lags[others].mT * pairs[:, None]).flatten(1)
        used = torch.zeros_like(slopes)  # how far the data, and not its prior, sets each slope
        for column in range(columns):
            own = size - columns + column
            worth = count / noise[column]
            live = (priors[column, :own] * covariance.diagonal()[:own] * worth > 1e-3).nonzero()[
                :, 0
            ]
            reach = priors[column, live].sqrt()
            scaled = covariance[live[:, None], live] * reach.outer(reach) * worth
            ones = identity[: len(live), : len(live)]
            half = solve_triangular(torch.linalg.cholesky(scaled + ones), ones, upper=False)
            slopes[column] = 0
            slopes[column, live] = (
                reach * (half.T @ (half @ (reach * covariance[own, live]))) * worth
            )
            used[column, live] = 1 - half.square().sum(0)
            error = identity[own] - slopes[column]
            noise[column] = (
                error @ covariance @ error / (1 - used[column].sum() / count).clamp(min=0.3)
            )
        sizes, used = (
            each.view(columns, length, columns) for each in (slopes.square() / priors, used)
        )
        masks = torch.stack([1 - others, others]).to(sizes)
        by_lag = [torch.einsum("kts,tls->kl", masks, each) for each in (sizes, used)]
        lags = (lags * by_lag[0] / (by_lag[1] + pruning)).clamp(1e-12, 100)
        pairs = (pairs * ((sizes.sum(1) + 0.1) / (used.sum(1) + 0.1)).sqrt()).clamp(1e-3, 1e3)
    # Run on for a whole window, it leaves little of the sample's own noise.
    filters = identity.new_zeros(size, 2 * size)
    for moment in range(length):
        rows = slice(moment * columns, (moment + 1) * columns)
        filters[rows, rows.stop : rows.stop + size] = identity[-columns:] - slopes
    sources = torch.cat(
        [
            -filters[:, :size] @ torch.linalg.cholesky(covariance),
            noise.repeat(length).sqrt().diag(),
        ],
        1,
    )
    root = solve_triangular(filters[:, size:], sources, upper=False)
    return root @ root.T


def _packed(matrix: Tensor, marks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each window's marked cells, which of those are real, and the root of their matrix."""
    most = max(1, int(marks.sum(1).max()))
    real, cells = (each[:, :most] for each in marks.sort(descending=True, stable=True))
    among = F.embedding(cells, matrix).gather(2, cells[:, None].expand(-1, most, -1))
    # Only one triangle is read, and the padding comes last. It gets rows of the identity.
    among.mul_(real[:, None]).diagonal(0, 1, 2).add_(~real)
    return cells, real, torch.linalg.cholesky_ex(among.mT).L
