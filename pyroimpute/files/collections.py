"""Training items that can be read a few at a time: an array, a list of arrays, or image files."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from pyroimpute.errors import InputError
from pyroimpute.files.holed import read_training_holes
from pyroimpute.files.images import picture_size, read_picture
from pyroimpute.schema.grids import Grids, as_mask, as_tensor


class Collection:
    shapes: Sequence[tuple[int, ...]]  # of each item
    is_one_array = is_pictures = False

    def read(self, items: Sequence[int], least: int = 0) -> Grids:
        """Items of one shape. They may be shrunk, if `least` is given, to that along a side."""
        raise NotImplementedError

    def pieces(self, item: int, corners: np.ndarray, size: Sequence[int]) -> Grids:
        whole = self.read([item])
        return _cut(whole.values[0], whole.missing[0], corners, size)

    def with_channel_axis(self) -> Self:
        return self


def _cut(values: Any, missing: Any, corners: np.ndarray, size: Sequence[int]) -> Grids:
    places = [(slice(None), *map(slice, corner, corner + size)) for corner in corners]
    pieces = [
        Grids(values[at][None], None if missing is None else missing[at][None]) for at in places
    ]
    return Grids(
        torch.cat([each.values for each in pieces]), torch.cat([each.missing for each in pieces])
    )


class OneArray(Collection):
    """It may be memory-mapped: only what is asked for is read."""

    is_one_array = True

    def __init__(self, data: Any, missing: Any) -> None:
        self.data = data if isinstance(data, np.ndarray) else as_tensor(data).detach()
        shape = tuple(self.data.shape)
        if len(shape) < 2 or not shape[0]:
            raise InputError(f"The data must be shaped (n, channels, ...), not {shape}.")
        if isinstance(missing, np.ndarray) and missing.shape == shape:
            self.missing: Any = missing
        else:
            self.missing = None if missing is None else as_mask(missing, shape, len(shape) > 3)
        self.shapes = [shape[1:]] * shape[0]

    def read(self, items: Sequence[int], least: int = 0) -> Grids:
        chosen: Any = slice(None) if len(items) == len(self.shapes) else list(items)
        every = [max(1, side // (4 * least)) if least else 1 for side in self.shapes[0][1:]]
        at = (slice(None), slice(None), *(slice(None, None, step) for step in every))
        data, missing = (
            None if each is None else each[at][chosen] for each in (self.data, self.missing)
        )
        return Grids(data, missing)

    def pieces(self, item: int, corners: np.ndarray, size: Sequence[int]) -> Grids:
        return _cut(
            self.data[item], None if self.missing is None else self.missing[item], corners, size
        )

    def with_channel_axis(self) -> Self:
        other = copy.copy(self)
        other.data, other.shapes = self.data[:, None], [(1, *self.shapes[0])] * len(self.shapes)
        other.missing = None if self.missing is None else self.missing[:, None]
        return other


class Arrays(Collection):
    """Items that differ in size."""

    def __init__(self, items: Sequence[Any], missing: Any) -> None:
        if missing is not None and (
            not isinstance(missing, Sequence) or len(missing) != len(items)
        ):
            raise InputError("For a list of items, missing= must be a list with a mask for each.")
        self.items = [
            Grids(*pair) for pair in zip(items, missing or [None] * len(items), strict=True)
        ]
        self.shapes = [item.user_shape for item in self.items]

    def read(self, items: Sequence[int], least: int = 0) -> Grids:
        own, shape = self.items[items[0]], self.shapes[items[0]]
        return Grids(own.values.detach().reshape(1, *shape), own.missing.reshape(1, *shape))

    def with_channel_axis(self) -> Self:
        other = copy.copy(self)
        other.shapes = [(1, *shape) for shape in self.shapes]
        return other


class Pictures(Collection):
    """Image files, each with its mask if it has one. Transparent pixels are holes too."""

    is_pictures = True

    def __init__(self, pairs: Sequence[tuple[Path, Path | None]], invert: bool = False) -> None:
        self.pairs, self.invert = pairs, invert
        self.shapes = [picture_size(file) for file, _ in pairs]

    def read(self, items: Sequence[int], least: int = 0) -> Grids:
        file, mask = self.pairs[items[0]]
        picture = read_picture(file, exact=False, least=0 if mask else least)
        colours = picture.colours
        grey = len(colours) == 1 or (colours[1:] == colours[0]).all()
        holes = read_training_holes(picture, file, mask, self.invert)
        return Grids(colours[None, : 1 if grey else 3], holes[None, None])


def collection_of(data: Any, missing: Any) -> Collection:
    if isinstance(data, Collection):
        return data
    if isinstance(data, Sequence) and len({getattr(item, "shape", None) for item in data}) > 1:
        return Arrays(data, missing)
    return OneArray(data, missing)
