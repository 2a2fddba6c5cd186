"""What a model records about its training images, and checks on new ones."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from pyroimpute.errors import InputError
from pyroimpute.schema.framing import Framing, plain_background
from pyroimpute.schema.pixels import Pixels, as_tensor

MAX_CHANNELS = 4
MAX_TRAINING_PIXELS = 128 * 128
SURVEY_ITEMS = 4096  # looked at together, which bounds the memory used


def training_pixels(data: Any, missing: Any, kind: str | None) -> Pixels:
    """The images in `data`, if it holds images that can be learnt from."""
    shape = tuple(as_tensor(data, "The data").shape)
    if len(shape) == 3 and kind is None:
        raise InputError(
            f"Data of shape {shape} could be grey images or signals with {shape[1]} channels. "
            'For images, say kind="image" (--kind image).'
        )
    item = (1, *shape[1:]) if len(shape) == 3 else shape[1:]
    if len(item) != 3 or not 1 <= item[0] <= MAX_CHANNELS or 0 in item:
        raise InputError(
            f"Images must be shaped (n, channels, height, width), with 1 to {MAX_CHANNELS} "
            f"channels, but the data has shape {shape}."
        )
    check_training_size(*item[1:])
    if shape[0] < 2:
        raise InputError("Training needs at least two images, so that one can validate.")
    return Pixels(data, missing, item)


def check_training_size(height: int, width: int) -> None:
    if height * width > MAX_TRAINING_PIXELS:
        raise InputError(
            f"The images are {width} x {height}, and training takes at most "
            f"{MAX_TRAINING_PIXELS:,} pixels an image. Shrink or crop them."
        )


@dataclass(frozen=True)
class ImageSchema:
    kind: ClassVar[str] = "image"
    shape: tuple[int, ...]  # channels, height, width
    binary: bool  # every training pixel was black or white
    background: float | None  # the plain shade round all the training images, if there was one

    @classmethod
    def describing(cls, pixels: Pixels) -> "ImageSchema":
        binary, brightest = True, 0.0
        for start in range(0, len(pixels), SURVEY_ITEMS):
            values = pixels[start : start + SURVEY_ITEMS].values
            binary = binary and bool(((values == 0) | (values == 1)).all())
            brightest = max(brightest, float(values.max()))
        if pixels.missing.all():
            raise InputError("Every pixel is missing, so there is nothing to learn from.")
        if pixels.white > 1 and round(brightest * pixels.white) == 1:
            raise InputError(
                f"The pixels are all 0 or 1, but white is {pixels.white} in this integer type. "
                "Convert them to bool or floats."
            )
        spread = torch.from_numpy(np.linspace(0, len(pixels) - 1, SURVEY_ITEMS, dtype=int)).unique()
        return cls(tuple(pixels.values.shape[1:]), binary, plain_background(pixels[spread]))

    def __str__(self) -> str:
        channels, height, width = self.shape
        tones = "black and white" if self.binary else "grey" if channels == 1 else "colour"
        return f"{width} x {height} {tones} images, {channels} channel{'s' * (channels > 1)}"

    def read(self, data: Any, missing: Any = None, any_size: bool = False) -> Pixels:
        """Images of the model's shape, or with `any_size` whatever `frame` can bring to it."""
        shape = tuple(as_tensor(data).shape)
        grey = self.shape[0] == 1 and len(shape) <= 3 and shape[-2:] == self.shape[1:]
        if grey or (len(shape) <= 4 and shape[-3:] == self.shape):
            return Pixels(data, missing, self.shape)
        channels_fit = len(shape) == 4 and (shape[1] == self.shape[0] or shape[1] in (1, 3))
        if any_size and channels_fit and min(shape[2:]) > MAX_CHANNELS:
            return Pixels(data, missing)
        raise InputError(
            f"The model takes images shaped (n, {', '.join(map(str, self.shape))}), channels "
            f"first, but the data has shape {shape}."
        )

    def frame(self, pixels: Pixels) -> Framing:
        return Framing(pixels[:], self.shape, self.background)
