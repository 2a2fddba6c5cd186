"""Dense networks for rows: numbers' scores first, then labels' codes, fewest levels first."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from pyroimpute.batch import Batch
from pyroimpute.likelihoods.columns import Numbers
from pyroimpute.likelihoods.rows import RowLikelihood, RowOutput
from pyroimpute.networks.guess import GaussianGuess
from pyroimpute.networks.layers import GatedBlock, location_and_scale, zeroed
from pyroimpute.recipe import TableSize

FITTED_CELLS, FITTED_ROWS = 60_000, 1500  # the guess needs only the larger of these
ONE_HOT = 2.5  # brings a level's spread near a score's
MAX_SCORE = 8.0
MAX_GUESSED_LEVELS, MAX_GUESSED_FEATURES = 32, 500


class RowFeatures(nn.Module):
    """A row as a vector, with labels one-hot. The first `guessed` features get a first guess."""

    starts: Tensor
    owners: Tensor

    def __init__(self, numbers: int, levels: Sequence[int]) -> None:
        super().__init__()
        self.numbers, self.levels = numbers, list(levels)
        ends = list(accumulate(levels, initial=numbers))
        self.columns, self.width = numbers + len(levels), ends[-1]
        self.guessed = max(
            end
            for end, count in zip(ends, [0, *levels], strict=True)
            if count <= MAX_GUESSED_LEVELS and end <= max(numbers, MAX_GUESSED_FEATURES)
        )
        owners = np.repeat(np.arange(self.columns), [1] * numbers + self.levels)
        for name, array in (("starts", np.array(ends[:-1], np.int64)), ("owners", owners)):
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        scores = values[:, : self.numbers].clamp(-MAX_SCORE, MAX_SCORE)
        if not self.levels:
            return scores
        places = values[:, self.numbers :].long() + self.starts
        return F.pad(scores, (0, self.width - self.numbers)).scatter_(1, places, ONE_HOT)

    def marks(self, cells: Tensor) -> Tensor:
        """Each cell's mark, repeated for its features."""
        return cells[:, self.owners] if self.levels else cells

    def fit_guess(
        self, guess: GaussianGuess, rows: Batch, samples: Tensor, generator: Generator
    ) -> None:
        """`samples` holds the rows that each member learns from, in random order."""
        if self.guessed:
            samples = samples[:, : min(len(rows), max(FITTED_ROWS, FITTED_CELLS // self.guessed))]
            features, known = self._for_guess(rows[samples.flatten()].to(guess.mean.device))
            guess.fit(features.unflatten(0, samples.shape), known, generator)

    def _for_guess(self, rows: Batch) -> tuple[Tensor, Tensor]:
        marks = self.marks(rows.seen.to(rows.values))
        return self(rows.values)[:, : self.guessed], marks[:, : self.guessed]

    def filled(self, guess: GaussianGuess, rows: Batch, generator: Generator) -> Tensor:
        """Whole rows for stage one: holes drawn from the guess, where it reaches them."""
        if not self.guessed:
            return rows.values
        drawn = guess.draw(*self._for_guess(rows), generator)
        drawn = F.pad(drawn, (0, self.width - self.guessed))
        scores, *labels = drawn.split([self.numbers, *self.levels], 1)
        codes = [label.argmax(1, keepdim=True) for label in labels]
        return rows.values.where(rows.seen, torch.cat([scores, *codes], 1))


def _blocks(width: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(GatedBlock(width) for _ in range(count)))


class FullTableEncoder(nn.Module):
    """Stage one's encoder: whole rows to a Gaussian's location and scale."""

    def __init__(self, features: RowFeatures, latent_dim: int, size: TableSize) -> None:
        super().__init__()
        self.network = nn.Sequential(
            features,
            nn.Linear(features.width, size.hidden),
            _blocks(size.hidden, size.encoder_blocks),
            nn.Linear(size.hidden, 2 * latent_dim),
        )

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return location_and_scale(self.network(values))


class PartialTableEncoder(nn.Module):
    """Stage two's encoder. Its last features are both the flow's context and the decoder's skip."""

    def __init__(self, features: RowFeatures, latent_dim: int, size: TableSize) -> None:
        super().__init__()
        self.features, self.guess = features, GaussianGuess(features.guessed)
        self.embed = nn.Linear(features.width + features.columns, size.hidden)
        self.blocks = _blocks(size.hidden, size.encoder_blocks)
        self.head = zeroed(nn.Linear(size.hidden, 2 * latent_dim))

    def forward(self, values: Tensor, seen: Tensor) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        seen, split = seen.to(values), self.features.guessed
        features, marks = self.features(values), self.features.marks(seen)
        guess = self.guess(features[:, :split], marks[:, :split])
        inputs = torch.cat([guess, features[:, split:] * marks[:, split:], 1 - seen], 1)
        summary = self.blocks(self.embed(inputs))
        loc, scale = location_and_scale(self.head(summary))
        return loc, scale, summary, [summary, guess[:, : self.features.numbers]]


class TableDecoder(nn.Module):
    """Latents (..., n, latent_dim) to the parameters of every cell's distribution."""

    def __init__(self, likelihood: RowLikelihood, latent_dim: int, size: TableSize) -> None:
        super().__init__()
        self.embed = nn.Linear(latent_dim, size.hidden)
        self.blocks = _blocks(size.hidden, size.decoder_blocks)
        self.heads = nn.ModuleList()
        for family in likelihood.families:
            head = nn.Linear(size.hidden, family.columns * family.size)
            self.heads.append(zeroed(head))
            if isinstance(family, Numbers):  # components that start alike would stay alike
                shifts = head.bias.data.view(family.columns, -1)[:, 2:].unflatten(1, (3, -1))[:, 1]
                shifts.copy_(torch.linspace(-1, 1, size.components - 1))

    def forward(self, latent: Tensor, skips: Sequence[Tensor] = ()) -> RowOutput:
        features = self.embed(latent)
        features = self.blocks(features + skips[0] if skips else features)
        return RowOutput([head(features) for head in self.heads], skips[1] if skips else None)

    def start_narrow(self, guess: GaussianGuess, numbers: int) -> None:
        """Start each number's spread between its own and the guess's with all else seen."""
        if numbers:
            bias = self.heads[0].get_parameter("bias").data
            log_scales = bias.view(*guess.gain.shape[:-1], numbers, -1)[..., 1]
            log_scales.copy_(-0.5 * guess.gain[..., :numbers].clamp(min=1).log())
