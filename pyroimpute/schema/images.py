"""What a model records about its training images, and checks on new ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from pyroimpute.batch import Batch
from pyroimpute.errors import InputError
from pyroimpute.schema.codings import Affine, intensities, white_of
from pyroimpute.schema.framing import Framing, plain_background
from pyroimpute.schema.grids import Grids, as_tensor, coded

MAX_CHANNELS = 4
ROUNDING = 1e-5  # how far outside [0, 1] arithmetic may have pushed a float
SURVEY_ITEMS = 4096  # looked at together, which bounds the memory used
INK_SHARE = 0.4  # grey images with this many pixels black or white are figures, not photographs


def check_intensities(grids: Grids) -> Grids:
    if white_of(grids.values.dtype) == 1 and grids.values.is_floating_point():
        low, high = grids.extremes()
        if low < -ROUNDING or high > 1 + ROUNDING:
            raise InputError(
                f"Pixels given as floats must lie in [0, 1], but these reach "
                f"{low if low < -ROUNDING else high:g}. Rescale them, or use uint8."
            )
    return grids


@dataclass(frozen=True)
class ImageSchema:
    kind: ClassVar[str] = "image"
    shape: tuple[int, ...]  # channels, height, width
    binary: bool  # every training pixel was black or white
    background: float | None  # the plain shade round all the training images, if there was one
    continuous: bool = False  # photographs, not figures
    windowed: bool = False  # `shape` is a window on larger pictures

    @classmethod
    def describing(
        cls, parts: Sequence[Grids], shape: tuple[int, ...], windowed: bool
    ) -> "ImageSchema":
        known = extreme = 0
        brightest, white = 0.0, white_of(parts[0].values.dtype)
        for part in parts:
            coding = intensities(part.values.dtype)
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
        background, binary = None, extreme == known
        if not windowed:
            spread = slice(None, None, 1 + len(parts[0]) // SURVEY_ITEMS)
            background = plain_background(
                coded(coding, parts[0].values[spread], parts[0].missing[spread])
            )
        figures = (
            shape[0] == 1
            and not windowed
            and (background is not None or extreme > INK_SHARE * known)
        )
        return cls(shape, binary, background, not (binary or figures), windowed)

    def __str__(self) -> str:
        channels, height, width = self.shape
        tones = "black and white" if self.binary else "grey" if channels == 1 else "colour"
        size = f"{width} x {height}{' patches of' * self.windowed}"
        return f"{size} {tones} images, {channels} channel{'s' * (channels > 1)}"

    @property
    def resizes(self) -> bool:
        """Whole images are brought to the model's size. All else keeps its own resolution."""
        return not self.windowed

    def coding(self, dtype: torch.dtype) -> Affine:
        return intensities(dtype, self.continuous)

    def coded_bounds(self) -> list[tuple[float, float]]:
        """Each channel's least and greatest value, as the networks see them."""
        return [(0.0, 1.0)] * self.shape[0]

    def read(self, data: Any, missing: Any = None, any_size: bool = False) -> Grids:
        """Images of the model's shape, or with `any_size` whatever `frame` can bring to it."""
        shape = tuple(as_tensor(data).shape)
        grey = self.shape[0] == 1 and len(shape) <= 3 and shape[-2:] == self.shape[1:]
        if grey or (len(shape) <= 4 and shape[-3:] == self.shape):
            return check_intensities(Grids(data, missing, self.shape))
        if any_size and (len(shape) == 4 or (self.windowed and len(shape) in (2, 3))):
            item = (1, *shape)[-3:]
            if item[0] in (1, 3, self.shape[0]) and min(item[1:]) > MAX_CHANNELS:
                return check_intensities(Grids(data, missing, item))
        if self.windowed and not any_size:
            raise InputError(
                f"This needs patches of the model's own shape, {self.shape}, not {shape}."
            )
        raise InputError(
            f"The model takes images shaped (n, {', '.join(map(str, self.shape))}), channels "
            f"first, but the data has shape {shape}."
        )

    def frame(self, batch: Batch) -> Framing:
        return Framing(batch, self.shape, self.background)
