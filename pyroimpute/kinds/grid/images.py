"""Images: grey figures such as digits, bitmaps, and photographs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, cast

import torch
from msgspec import Meta
from torch import Generator, Tensor

from pyroimpute.batch import Batch
from pyroimpute.config import FullSettings
from pyroimpute.errors import InputError
from pyroimpute.kinds.base import Hyperparameters
from pyroimpute.kinds.data import ArrayData, Data, as_tensor
from pyroimpute.kinds.grid.encoding import (
    MAX_COLOURS,
    Affine,
    Bits,
    Coding,
    ImageFraming,
    check_intensities,
    coded,
    deep_white_of,
    intensities,
    plain_background,
)
from pyroimpute.kinds.grid.holes import BY_AXES, WHOLE_IMAGES, mixed_holes
from pyroimpute.kinds.grid.hyperparameters import FIGURE_HYPERPARAMETERS
from pyroimpute.kinds.grid.networks import FullGridEncoder, GridDecoder, PartialGridEncoder
from pyroimpute.kinds.grid.pages import PageSampler
from pyroimpute.kinds.grid.sampler import GridSampler
from pyroimpute.kinds.grid.schema import GridSchema, RealSchema
from pyroimpute.likelihoods import Binary, GreyCrossEntropy, Likelihood
from pyroimpute.sampling.inference import Member

SURVEY_ITEMS = 4096  # looked at together, which bounds the memory used
INK_SHARE = 0.4  # grey images with this many pixels black or white are figures, not photographs


@dataclass(frozen=True, kw_only=True)
class ImageSchema(GridSchema):
    noun = "images"
    option = "--image"
    max_channels = MAX_COLOURS
    is_picture = True
    check = staticmethod(check_intensities)

    background: float | None = None  # the plain shade round all the training images, if any
    # The least white of 16-bit images: that of the training images' depth.
    deep_white: Annotated[int, Meta(ge=255, le=65535)] = 65535

    @classmethod
    def describe(
        cls, parts: Sequence[ArrayData], shape: tuple[int, ...], windowed: bool
    ) -> "ImageSchema":
        white = max(map(deep_white_of, parts))
        known, extreme = _pixel_counts(parts, white)
        background = None
        if not windowed:
            some = slice(None, None, 1 + len(parts[0]) // SURVEY_ITEMS)
            coding = intensities(parts[0].values.dtype, white)
            background = plain_background(
                coded(coding, parts[0].values[some], parts[0].missing[some])
            )
        if extreme == known:
            return BitmapSchema(
                shape=shape, windowed=windowed, background=background, deep_white=white
            )
        inked = background is not None or extreme > INK_SHARE * known
        if shape[0] == 1 and not windowed and inked:
            return FigureSchema(shape=shape, background=background, deep_white=white)
        return PhotographSchema(shape=shape, windowed=windowed, deep_white=white)

    @classmethod
    def migrate_settings(cls, settings: dict[str, Any], version: int) -> None:
        """Up to format 2, flags told the three apart."""
        flags = settings["schema"]
        plain = "bitmap" if flags["binary"] else "figure"
        settings["kind"] = "photograph" if flags.get("continuous") else plain

    @property
    def tones(self) -> str:
        return "grey" if self.shape[0] == 1 else "colour"

    def __str__(self) -> str:
        channels, height, width = self.shape
        size = f"{width} x {height}{' patches of' * self.windowed}"
        return f"{size} {self.tones} images, {channels} channel{'s' * (channels > 1)}"

    def read(self, x: Any, missing: Any = None) -> ArrayData:
        """Images of the model's shape, or whatever `frame` or windows can bring to it."""
        shape = tuple(as_tensor(x).shape)
        grey = self.shape[0] == 1 and len(shape) <= 3 and shape[-2:] == self.shape[1:]
        if grey or (len(shape) <= 4 and shape[-3:] == self.shape):
            return self.check(ArrayData(x, missing, self.shape))
        if len(shape) == 4 or (self.windowed and len(shape) in (2, 3)):
            item = (1, *shape)[-3:]
            if item[0] in (1, 3, self.shape[0]) and min(item[1:]) > MAX_COLOURS:
                return self.check(ArrayData(x, missing, item))
        raise InputError(
            f"The model takes images shaped (n, {', '.join(map(str, self.shape))}), channels "
            f"first, but the data has shape {shape}."
        )

    def coding_of(self, data: Data) -> Coding:
        least = self.deep_white if self.background is None else 0  # ink sets its own white
        white = max(least, deep_white_of(cast(ArrayData, data)))
        return replace(self, deep_white=white).coding(data.values.dtype)

    def frame(self, batch: Batch) -> ImageFraming:
        return ImageFraming(batch, self.shape, self.background)

    def holes(self, count: int, generator: Generator) -> Tensor:
        mixture = BY_AXES[2] if self.windowed else WHOLE_IMAGES
        return mixed_holes(count, self.shape[1:], generator, mixture)


class FigureSchema(ImageSchema):
    """Grey figures on a plain ground. The latent holds all that their pixels have in common."""

    name = "figure"
    networks = FullGridEncoder, PartialGridEncoder, GridDecoder

    def sampler(self, members: Sequence[Member], data: Data, donors: bool) -> GridSampler:
        on_pages = self.background == 0 and self.resizes
        return (PageSampler if on_pages else GridSampler)(members, self, self.coding_of(data))

    def coding(self, dtype: torch.dtype) -> Affine:
        return intensities(dtype, self.deep_white)

    def likelihood(self, settings: FullSettings) -> Likelihood:
        return GreyCrossEntropy()

    def hyperparameters(self, size: str, parts: Sequence[ArrayData]) -> Hyperparameters:
        return FIGURE_HYPERPARAMETERS[size]


class BitmapSchema(FigureSchema):
    """Every pixel is black or white."""

    name = "bitmap"
    tones = "black and white"

    def coding(self, dtype: torch.dtype) -> Affine:
        return Bits(**vars(intensities(dtype, self.deep_white)))

    def likelihood(self, settings: FullSettings) -> Likelihood:
        return Binary()

    def hyperparameters(self, size: str, parts: Sequence[ArrayData]) -> Hyperparameters:
        usual = super().hyperparameters(size, parts)
        # A true likelihood needs no reweighting.
        return replace(usual, full=replace(usual.full, kl_weight=1.0))


class PhotographSchema(ImageSchema, RealSchema):
    name = "photograph"
    centre = 0.5
    spread = 0.25
    usual_correlation = 0.8
    usual_factors = (0.95, 0.95, 0.95, 0.9, 0.9)

    def coding(self, dtype: torch.dtype) -> Affine:
        return intensities(dtype, self.deep_white, is_density=True)


def _pixel_counts(parts: Sequence[ArrayData], deep_white: int) -> tuple[int, int]:
    """How many are known, and how many of those are black or white."""
    known = extreme = 0
    brightest = 0.0
    white = intensities(parts[0].values.dtype, deep_white).scales[0]
    for part in parts:
        coding = intensities(part.values.dtype, deep_white)
        for some in zip(
            part.values.split(SURVEY_ITEMS), part.missing.split(SURVEY_ITEMS), strict=True
        ):
            batch = coded(coding, *some)
            known += int(batch.seen.sum())
            extreme += int((((batch.values == 0) | (batch.values == 1)) & batch.seen).sum())
            brightest = max(brightest, float(batch.values.max()))
    if white > 1 and round(brightest * white) == 1:
        raise InputError(
            f"The pixels are all 0 or 1, but white is {white} in this integer type. "
            "Convert them to bool or floats."
        )
    return known, extreme
