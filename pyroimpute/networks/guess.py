"""A first guess at a row's holes: their mean under one Gaussian, given the seen cells.

A network is slow to learn a linear regression for every pattern of holes, and on a small table it
never does. This gives it them all in closed form, and it learns what is left.
"""

import torch
from torch import Generator, Tensor, nn

SOLVER_STEPS = 8
EM_STEPS, EM_AVERAGED = 20, 6


class GaussianGuess(nn.Module):
    """Works on features (n, width). In a stack of members, each buffer has them first."""

    mean: Tensor
    gain: Tensor  # brings the precision's diagonal to 1, which is what makes the solver quick
    precision: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))
        self.register_buffer("precision", torch.zeros(width, width).fill_diagonal_(1))

    @torch.no_grad()
    def forward(self, features: Tensor, seen: Tensor) -> Tensor:
        """`features` with the conditional mean where `seen` is 0, by conjugate gradients."""
        width = features.shape[1]
        if not width:
            return features
        mean, gain = self.mean.view(-1, width, 1), self.gain.view(-1, width, 1)
        precision = self.precision.view(-1, width, width)
        # Rows go last, where sums over a few features are vectorised.
        x, seen = (each.reshape(len(mean), -1, width).mT.contiguous() for each in (features, seen))
        x, unseen = (x - mean) * gain * seen, 1 - seen
        residual = -precision.bmm(x).mul_(unseen)
        direction, size = residual.clone(), residual.square().sum(1, keepdim=True) + 1e-12
        for _ in range(min(SOLVER_STEPS, width - 1)):
            pull = precision.bmm(direction).mul_(unseen)
            length = size / (direction * pull).sum(1, keepdim=True).clamp_(min=1e-12)
            x.addcmul_(length, direction)
            residual.addcmul_(length, pull, value=-1)
            before, size = size, residual.square().sum(1, keepdim=True) + 1e-12
            direction = torch.addcmul(residual, size / before, direction)
        return (x / gain + mean).mT.reshape(features.shape)

    def draw(self, features: Tensor, seen: Tensor, generator: Generator) -> Tensor:
        """A conditional draw: a free one, moved by the mean of what it misses (Matheron's rule)."""
        width = features.shape[1]
        root = torch.linalg.cholesky(self.precision.view(-1, width, width).double())
        noise = torch.randn((len(root), len(features) // len(root), width), generator=generator)
        free = torch.linalg.solve_triangular(
            root.float(), noise.to(features), upper=False, left=False
        )
        free = (free / self.gain.view(-1, 1, width)).flatten(0, 1)
        return self(features - free, seen) + free

    def fit(self, features: Tensor, known: Tensor, generator: Generator) -> None:
        """Stochastic EM on (members, rows, width). `known` is (members * rows, width)."""
        members, rows, width = features.shape
        features = features.flatten(0, 1)
        for own, start in zip(self.buffers(), GaussianGuess(width).buffers(), strict=True):
            own.copy_(start)  # so that a resumed run fits what an unbroken one did
        # The ridge is slight where rows far outnumber features, and strong where they do not.
        ridge = (2 / rows + min(1, (width / rows) ** 3)) * torch.eye(width).to(features).double()
        covariance, mean = ridge.expand(members, -1, -1), self.mean.view(members, 1, width)
        for step in range(EM_STEPS):
            filled = self.draw(features, known, generator).view(members, rows, width)
            share = 1 / max(1, step + 1 - EM_STEPS + EM_AVERAGED)
            mean.lerp_(filled.mean(1, keepdim=True), share)
            centred = (filled - mean).double()
            covariance = covariance.lerp(centred.mT @ centred / rows + ridge, share)
            precision = torch.linalg.inv(covariance)
            gain = precision.diagonal(dim1=1, dim2=2).sqrt()
            self.gain.copy_(gain.view_as(self.gain))
            precision = precision / gain[:, None] / gain[..., None]
            self.precision.copy_(precision.reshape_as(self.precision))
