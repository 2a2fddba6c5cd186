"""A row as the networks see it, and the order in which its cells are drawn."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pyroimpute.kinds.table.scale import NumberScale
from pyroimpute.layers import register_constants

Columns = Tensor | slice  # some of a module's columns
ALL = slice(None)
Points = tuple[np.ndarray, np.ndarray]
ONE_HOT = 2.5  # brings a level's spread near a score's
MAX_SCORE = 8.0
SHARE_BAND = 0.15
MAX_ONE_HOT = 32  # a label with more levels gets a short code
CODE_WIDTH = 16


class BrokenLines(nn.Module):
    """For each column, a line through points that never fall. It goes on straight past its ends.

    Inputs are (columns, k) in double precision. Two points with one x make a jump.
    """

    breaks: Tensor
    segments: Tensor

    def __init__(self, lines: Sequence[Points]) -> None:
        super().__init__()
        most = max((len(x) for x, _ in lines), default=2) - 1
        breaks = np.full((len(lines), most - 1), np.inf)
        segments = np.zeros((3, len(lines), most))
        for column, (x, y) in enumerate(lines):
            run = np.diff(x)
            slope = np.divide(np.diff(y), run, out=np.zeros(len(run)), where=run > 0)
            breaks[column, : len(x) - 2] = x[1:-1]
            # Each segment is measured from an inner point, where no digits are lost.
            anchor = np.maximum(np.arange(len(run)), 1)
            segments[:, column, : len(run)] = x[anchor], y[anchor], slope
        register_constants(self, breaks=breaks, segments=segments)

    def forward(self, x: Tensor, columns: Columns = ALL, right: bool = False) -> Tensor:
        return self.with_slope(x, columns, right)[0]

    def with_slope(
        self, x: Tensor, columns: Columns = ALL, right: bool = False
    ) -> tuple[Tensor, Tensor]:
        """At a jump it is the lower value, or with `right` the upper."""
        segment = torch.searchsorted(self.breaks[columns], x.detach().contiguous(), right=right)
        start, height, slope = (each.gather(1, segment) for each in self.segments[:, columns])
        return torch.addcmul(height, slope, x - start), slope


def family_of(levels: int) -> int:
    """0 for numbers. Labels with about as many levels share a family, and are padded to a size."""
    return math.ceil(math.log(levels, 8)) if levels else 0


def label_width(levels: int) -> int:
    return levels if levels <= MAX_ONE_HOT else CODE_WIDTH


def label_codes(levels: int) -> np.ndarray:
    if levels <= MAX_ONE_HOT:
        return ONE_HOT * np.eye(levels)
    return np.random.RandomState(0).standard_normal((levels, CODE_WIDTH))  # a frozen stream


class RowFeatures(nn.Module):
    """Numbers become scores, and labels become codes. Rows hold numbers first, then labels."""

    owners: Tensor  # each feature's column
    starts: Tensor  # each column's first feature
    codes: Tensor  # (label features, levels), flat
    offsets: Tensor
    one_hot_levels: Tensor  # for each column; 0 for numbers and long labels
    long_starts: Tensor

    def __init__(self, scales: Sequence[NumberScale], levels: Sequence[int]) -> None:
        super().__init__()
        self.numbers = len(scales)
        self.levels = list(levels)
        self.widths = [1] * self.numbers + list(map(label_width, levels))
        self.columns = len(self.widths)
        self.width = sum(self.widths)
        self.scores = BrokenLines([scale.score_line() for scale in scales])
        codes = [feature for count in levels for feature in label_codes(count).T]
        long = [count for count in levels if count > MAX_ONE_HOT]
        self.long_columns = len(long)
        self.long_width = sum(long)
        register_constants(
            self,
            owners=np.repeat(np.arange(self.columns), self.widths),
            starts=np.cumsum([0, *self.widths])[:-1],
            codes=np.concatenate([[], *codes]).astype(np.float32),
            offsets=np.cumsum([0, *map(len, codes)])[:-1],
            one_hot_levels=np.array(
                [0] * self.numbers + [count * (count <= MAX_ONE_HOT) for count in levels]
            ),
            long_starts=np.cumsum([0, *long])[:-1],
        )

    def forward(self, values: Tensor) -> Tensor:
        """(n, columns) as (n, width)."""
        scores = self.scores(values[:, : self.numbers].T).T.float().clamp(-MAX_SCORE, MAX_SCORE)
        if not self.levels:
            return scores.contiguous()
        levels = values[:, self.owners[self.numbers :]].long()
        return torch.cat([scores, self.codes.take(levels + self.offsets)], 1)

    def of_cells(self, values: Tensor, columns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For k cells of each of some like columns: those features, whose each is, and values."""
        if columns[0] < self.numbers:
            scores = self.scores(values, columns).float().clamp_(-MAX_SCORE, MAX_SCORE)
            return columns, torch.arange(len(columns), device=columns.device), scores
        features, owners = (self.owners[:, None] == columns).nonzero().T
        places = values[owners].long() + self.offsets[features - self.numbers, None]
        return features, owners, self.codes.take(places)

    def level_shares(self, means: Tensor, columns: Tensor, rows: Tensor, size: int) -> Tensor:
        """(*rows.shape, size): what mean features say of some labels' levels. NaN is nothing."""
        levels = torch.arange(size, device=rows.device)
        features = (self.starts[columns, None, None] + levels).clamp(max=self.width - 1)
        shares = means.take(rows[..., None] * self.width + features).clamp(min=0) / ONE_HOT
        return shares.where(levels < self.one_hot_levels[columns, None, None], torch.nan)

    def marks(self, cells: Tensor) -> Tensor:
        """Each cell's mark, repeated for its features."""
        return cells[..., self.owners] if self.levels else cells

    def long_labels(self, values: Tensor, seen: Tensor | None = None) -> Tensor:
        """(n, long_width): one-hot vectors for the labels that have only a short code."""
        last = slice(self.columns - self.long_columns, None)
        vectors = values.new_zeros((len(values), self.long_width), dtype=torch.float32)
        marks = ONE_HOT if seen is None else ONE_HOT * seen[:, last].float()
        return vectors.scatter_(1, values[:, last].long() + self.long_starts, marks)

    def nearest_labels(self, features: Tensor) -> Tensor:
        """(n, labels): the level whose code is most like each label's features."""
        parts = (
            features[:, self.numbers :].split(self.widths[self.numbers :], 1) if self.levels else ()
        )
        levels = [
            (part @ F.normalize(torch.from_numpy(label_codes(count)).to(part)).T).argmax(1, True)
            for part, count in zip(parts, self.levels, strict=True)
        ]
        return torch.cat([features[:, :0], *levels], 1).double()


def drawing_steps(
    levels: Sequence[int],
    missing_shares: Sequence[float],
    blocks: Sequence[int],
    sequences: Sequence[Sequence[int]],
) -> np.ndarray:
    """When each column is drawn. A step takes one column from each block, all of one family.

    Columns with many more holes come later, so that what is well known is not drawn from what is
    hardly known. Otherwise labels come first, since they often set the numbers' mode. The columns
    of each of the `sequences` swap their turns so as to come in that order.
    """
    families = list(map(family_of, levels))
    passed = Counter[int]()
    bands = (np.array(missing_shares) - min(missing_shares)) // SHARE_BAND
    keys = [(0, 0)] * len(levels)
    order = np.lexsort((np.equal(levels, 0), bands))
    for sequence in sequences:
        order[np.isin(order, sequence)] = sequence
    for column in order:
        keys[column] = passed[blocks[column]], families[column]
        passed[blocks[column]] += 1
    steps = {key: step for step, key in enumerate(sorted(set(keys)))}
    return np.array([steps[key] for key in keys])
