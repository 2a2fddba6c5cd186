"""A grid's own values, size and colours as the networks' and back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from pyroimpute.batch import Batch
from pyroimpute.errors import InputError
from pyroimpute.kinds.data import ArrayData, as_dtype, as_real

UNSIGNED = (torch.uint8, torch.uint16, torch.uint32)
MAX_COLOURS = 4  # channels of an image
ROUNDING = 1e-5  # how far outside [0, 1] arithmetic may have pushed a float
SAME_SHADE = 0.1
MIN_CONTRAST = 0.25  # less than this is a blemish in the paper, not ink
MIN_MARGIN_CELLS = 16


def _by_channel(figures: Sequence[float], like: Tensor) -> Tensor:
    return like.new_tensor(figures).view(-1, *[1] * (like.dim() - 2))


@dataclass(frozen=True)
class Affine:
    """Each channel less its offset, over its scale. One figure may serve all the channels."""

    offsets: Sequence[float]
    scales: Sequence[float]
    lows: Sequence[float]  # limits of the values that are filled in
    highs: Sequence[float]
    is_density: bool  # the likelihood is, and so depends on the units

    def encode(self, values: Tensor) -> Tensor:
        values = as_real(values)
        return (
            (values - _by_channel(self.offsets, values)) / _by_channel(self.scales, values)
        ).float()

    def decode(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        values = values.to(as_real(torch.empty(0, dtype=dtype)).dtype)
        values = values * _by_channel(self.scales, values) + _by_channel(self.offsets, values)
        return as_dtype(values.clamp(*self.limits(values)), dtype)

    def spreads(self, like: Tensor) -> Tensor:
        return _by_channel(self.scales, like)

    def limits(self, like: Tensor) -> tuple[Tensor, Tensor]:
        return _by_channel(self.lows, like), _by_channel(self.highs, like)

    def log_slopes(self, values: Tensor) -> Tensor:
        """For each cell: what brings the networks' likelihood to these units, or rules it out."""
        low, high = self.limits(values)
        spreads = self.spreads(values)
        # Single precision may have moved a value that was drawn at a bound.
        slack = 1e-6 * spreads + 2e-7 * values.detach().abs()
        inside = (values > low + slack) & (values < high - slack)
        slopes = torch.where(inside & self.is_density, -spreads.log(), 0)
        return slopes.masked_fill((values < low - slack) | (values > high + slack), -torch.inf)


class Bits(Affine):
    """Intensities that can only be black or white."""

    def log_slopes(self, values: Tensor) -> Tensor:
        grey = self.encode(values.detach()) % 1 != 0
        return super().log_slopes(values).masked_fill(grey, -torch.inf)


@dataclass(frozen=True)
class Vocabulary:
    """Each token as its place among those of training, and NaN for any other."""

    tokens: Sequence[int]  # rising

    def encode(self, values: Tensor) -> Tensor:
        known = torch.tensor(self.tokens, device=values.device).double()
        values = values.double()
        places = torch.searchsorted(known, values.contiguous()).clamp(max=len(known) - 1)
        return places.float().where(known[places] == values, torch.nan)

    def decode(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        return as_dtype(
            torch.tensor(self.tokens, device=values.device).double()[values.long()], dtype
        )

    def spreads(self, like: Tensor) -> Tensor:
        return like.new_zeros(())

    def log_slopes(self, values: Tensor) -> Tensor:
        return torch.zeros_like(values).masked_fill(self.encode(values).isnan(), -torch.inf)


Coding = Affine | Vocabulary


def white_of(dtype: torch.dtype) -> int:
    if dtype in UNSIGNED:
        return torch.iinfo(dtype).max
    if dtype.is_floating_point or dtype == torch.bool:
        return 1
    raise InputError(
        f"Pixels of type {str(dtype).removeprefix('torch.')} have no clear white level. "
        "Convert them to uint8, uint16 or floats in [0, 1]."
    )


def deep_white_of(data: ArrayData) -> int:
    """A camera's counts seldom fill 16 bits, so white is the top of the depth that they use."""
    brightest = int(data.extremes()[1]) if data.values.dtype == torch.uint16 else 0
    return (1 << max(8, brightest.bit_length())) - 1


def intensities(dtype: torch.dtype, deep_white: int, is_density: bool = False) -> Affine:
    white = (deep_white if dtype == torch.uint16 else white_of(dtype),)
    return Affine((0,), white, (0,), white, is_density)


def check_intensities(data: ArrayData) -> ArrayData:
    if white_of(data.values.dtype) == 1 and data.values.is_floating_point():
        low, high = data.extremes()
        if low < -ROUNDING or high > 1 + ROUNDING:
            raise InputError(
                f"Pixels given as floats must lie in [0, 1], but these reach "
                f"{low if low < -ROUNDING else high:g}. Rescale them, or use uint8."
            )
    return data


def coded(coding: Coding, values: Tensor, missing: Tensor) -> Batch:
    """As the networks see them, with the missing cells unknown."""
    return Batch.with_unknown(coding.encode(values), missing)


def _margin(batch: Batch) -> Tensor:
    """(n, channels, cells): the outermost fourteenth of each image, NaN where not seen."""
    height, width = batch.values.shape[-2:]
    rows = max(1, height // 14)
    columns = max(1, width // 14)
    margin = torch.ones(height, width, dtype=torch.bool)
    margin[rows:-rows, columns:-columns] = False
    return torch.where(batch.seen[..., margin], batch.values.detach()[..., margin], torch.nan)


def _count_seen(values: Tensor) -> Tensor:
    return (~values.isnan()).all(1).sum(1)


def _share_near(values: Tensor, shade: Tensor | float) -> Tensor:
    """For each item of (n, channels, cells), the share of its cells near `shade`, NaN aside."""
    return ((values - shade).abs() <= SAME_SHADE).all(1).sum(1) / _count_seen(values)


def plain_background(batch: Batch) -> float | None:
    """0 or 1, if nearly all these images are grey figures on that ground, as digits are."""
    if batch.values.shape[1] == 1:
        margin = _margin(batch)
        for shade in (0.0, 1.0):
            if (_share_near(margin, shade) > 0.85).float().mean() > 0.99:
                return shade
    return None


def resized(batch: Batch, size: tuple[int, ...]) -> Batch:
    """Each new cell is the mean of the seen cells under it, and is seen if most of them are."""
    if batch.values.shape[2:] == size:
        return batch
    share = F.interpolate(batch.seen.float(), size, mode="area")
    values = F.interpolate(batch.values, size, mode="area") / share.clamp(min=1e-6)
    seen = share > 0.5
    return Batch(values, seen, ~seen & batch.hidden.any())


class Framing:
    """`batch` is the items as the model should see them, and `restore` goes the other way."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def with_truth(self, values: Tensor) -> Batch:
        return replace(self.batch, values=values)

    def restore(self, values: Tensor) -> Tensor:
        return values


class ImageFraming(Framing):
    """Images are resized, and given the model's channels.

    A grey model's 0 and 1 stand for two colours of each image, `low` and `high`. They are black
    and white, unless the model knows a plain background and the image is ink on other paper.
    """

    def __init__(self, images: Batch, shape: tuple[int, ...], background: float | None) -> None:
        self.shape = images.values.shape[1:]
        self.resized = sized = resized(images, shape[1:])
        self.grey_model = shape[0] == 1
        if not self.grey_model:
            whole = (-1, *shape)
            cells = (sized.values, sized.seen, sized.hidden)
            self.batch = Batch(*(each.expand(whole) for each in cells))
            return
        self.low = images.values.new_zeros((len(images), self.shape[0], 1, 1))
        self.high = torch.ones_like(self.low)
        self.paper = self.low[..., 0, 0]
        if background is not None:
            self._find_paper_and_ink(background)
        elif (images.seen.all(1) & (images.values.diff(dim=1).abs().sum(1) > SAME_SHADE)).any():
            raise InputError("The image is in colour, but the model was trained on grey images.")
        self.batch = Batch(
            self._level(sized.values), sized.seen.all(1, True), sized.hidden.any(1, True)
        )

    def with_truth(self, values: Tensor) -> Batch:
        """`batch` with these values, of the model's size, in the frame that the seen part set."""
        values = self._level(values) if self.grey_model else values.expand_as(self.batch.values)
        return Batch(values, self.batch.seen, self.batch.hidden)

    def _level(self, values: Tensor) -> Tensor:
        span = self.high - self.low
        level = ((values - self.low) * span).sum(1, True) / span.square().sum(1, True)
        return level.clamp(0, 1)

    def _find_paper_and_ink(self, background: float) -> None:
        margin = _margin(self.resized)
        enough = _count_seen(margin) >= MIN_MARGIN_CELLS
        other_paper = enough & (_share_near(margin, background) < 0.2)
        paper = torch.where(other_paper[:, None], margin.nanmedian(-1).values, background)
        offsets = (self.resized.values.detach() - paper[..., None, None]).flatten(2)
        offsets = offsets * self.resized.seen.all(1, True).flatten(2)
        boldest = offsets.square().sum(1, True).argmax(-1, True)
        ink = paper + offsets.take_along_dim(boldest, -1).squeeze(-1)
        coloured = ink.amax(1) - ink.amin(1) > SAME_SHADE
        inked = ((ink - paper).abs().amax(1) > MIN_CONTRAST) & (other_paper | coloured)
        ink = torch.where(inked[:, None], ink, (paper.mean(1, True) < 0.5).float())
        self.paper = paper
        low, high = (ink, paper) if background else (paper, ink)
        self.low = low[..., None, None]
        self.high = high[..., None, None]

    def restore(self, values: Tensor) -> Tensor:
        """The model's values, (n, *its shape), in the images' own size and colours."""
        if self.grey_model:
            values = self.low + values * (self.high - self.low)
        elif self.shape[0] == 1:
            values = values.mean(1, keepdim=True)
        if values.shape[2:] != self.shape[1:]:
            values = F.interpolate(values, self.shape[1:], mode="bicubic", antialias=True)
        return values.clamp(0, 1)

    def looks_like_ink_on_paper(self) -> Tensor:
        """For each image, whether what is seen could be a pen stroke on the paper found for it.

        A photograph cannot. Nor can a dark stroke on white whose margin, the only sure sign of
        the paper's shade, is hidden. Where little is seen, the image has the benefit of the doubt.
        """
        paper = self.paper[..., None]
        margin = _margin(self.resized)
        cells = torch.where(self.resized.seen, self.resized.values, torch.nan).flatten(2)
        seen_margin = _count_seen(margin)
        seen = _count_seen(cells)
        busy_margin = (seen_margin >= 3 * MIN_MARGIN_CELLS) & (_share_near(margin, paper) < 0.8)
        least_paper = torch.where(seen > cells.shape[2] / 2, 0.55, 0.3)
        crowded = (seen > cells.shape[2] / 12) & (_share_near(cells, paper) < least_paper)
        murky = (self.paper.amax(1) > 0.2) & (self.paper.mean(1) < 0.6)
        return ~(busy_margin | crowded | murky)
