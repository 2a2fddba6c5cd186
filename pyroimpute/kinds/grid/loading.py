"""From the user's items to what is trained on: whole items, or larger ones to cut windows from.

Only a bounded random part of a very large collection is read into memory.
"""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pyroimpute.config import DataOptions
from pyroimpute.errors import InputError
from pyroimpute.kinds import kind_named
from pyroimpute.kinds.data import ArrayData, as_mask, as_tensor
from pyroimpute.kinds.grid.encoding import (
    MAX_COLOURS,
    ROUNDING,
    UNSIGNED,
    check_intensities,
    coded,
    intensities,
    resized,
)

if TYPE_CHECKING:
    from pyroimpute.kinds.grid.schema import GridSchema

USUAL_AXES = {"image": 2, "signal": 1, "video": 3, "volume": 3}  # besides channels, by `kind=`
MOST_CELLS = 100_000_000  # held in memory
MAX_WHOLE_CELLS = 128 * 128  # positions in an item that is modelled whole
SHRUNK_CELLS = 96 * 96
ALIGNED_ITEMS = 12
SURVEYED_ITEMS = 100
ALIGNED_SHARE = 0.04
THUMBNAIL = 16


class Collection:
    shapes: Sequence[tuple[int, ...]]  # of each item
    is_one_array = is_pictures = False

    def read(self, items: Sequence[int], least: int = 0) -> ArrayData:
        """Items of one shape. They may be shrunk, if `least` is given, to that along a side."""
        raise NotImplementedError

    def pieces(self, item: int, corners: np.ndarray, size: Sequence[int]) -> ArrayData:
        whole = self.read([item])
        return _cut(whole.values[0], whole.missing[0], corners, size)

    def with_channel_axis(self) -> Self:
        return self


def _cut(values: Any, missing: Any, corners: np.ndarray, size: Sequence[int]) -> ArrayData:
    places = [(slice(None), *map(slice, corner, corner + size)) for corner in corners]
    pieces = [
        ArrayData(values[at][None], None if missing is None else missing[at][None]) for at in places
    ]
    return ArrayData(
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

    def read(self, items: Sequence[int], least: int = 0) -> ArrayData:
        chosen: Any = slice(None) if len(items) == len(self.shapes) else list(items)
        every = [max(1, side // (4 * least)) if least else 1 for side in self.shapes[0][1:]]
        at = (slice(None), slice(None), *(slice(None, None, step) for step in every))
        data, missing = (
            None if each is None else each[at][chosen] for each in (self.data, self.missing)
        )
        return ArrayData(data, missing)

    def pieces(self, item: int, corners: np.ndarray, size: Sequence[int]) -> ArrayData:
        return _cut(
            self.data[item], None if self.missing is None else self.missing[item], corners, size
        )

    def with_channel_axis(self) -> Self:
        other = copy.copy(self)
        other.data = self.data[:, None]
        other.shapes = [(1, *self.shapes[0])] * len(self.shapes)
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
            ArrayData(*pair) for pair in zip(items, missing or [None] * len(items), strict=True)
        ]
        self.shapes = [item.user_shape for item in self.items]

    def read(self, items: Sequence[int], least: int = 0) -> ArrayData:
        own = self.items[items[0]]
        shape = self.shapes[items[0]]
        return ArrayData(own.values.detach().reshape(1, *shape), own.missing.reshape(1, *shape))

    def with_channel_axis(self) -> Self:
        other = copy.copy(self)
        other.shapes = [(1, *shape) for shape in self.shapes]
        return other


def as_series(data: Any, missing: Any, channels_last: bool) -> tuple[Any, Any]:
    """Series with channels last, or a lone one, as (n, channels, time)."""
    if isinstance(data, Sequence) and len({getattr(item, "shape", None) for item in data}) > 1:
        masks = missing if isinstance(missing, Sequence) else [missing] * len(data)
        pairs = [as_series(*each, channels_last) for each in zip(data, masks, strict=False)]
        return [each[0][0] for each in pairs], None if missing is None else [
            each[1][0] for each in pairs
        ]
    values = data if isinstance(data, np.ndarray) else as_tensor(data).detach()
    if not 1 <= values.ndim <= 3:
        raise InputError(
            f"With channels last, the data must be (n, time, features), not {tuple(values.shape)}."
        )
    shape = (1, 1, *values.shape, *[1] * (values.ndim == 1))[-3:]
    mask = None if missing is None else series_mask(missing, tuple(values.shape)).reshape(shape).mT
    return values.reshape(shape).swapaxes(1, 2), mask


def series_mask(missing: Any, shape: tuple[int, ...]) -> Tensor:
    """With channels last. One without their axis marks moments."""
    mask = as_tensor(missing, "missing=")
    return as_mask(
        mask[..., None] if mask.shape in (shape[:-1], shape[-2:-1]) and mask.dim() else mask,
        shape,
        False,
    )


def collection_of(data: Any, missing: Any) -> Collection:
    if isinstance(data, Collection):
        return data
    if isinstance(data, Sequence) and len({getattr(item, "shape", None) for item in data}) > 1:
        return Arrays(data, missing)
    return OneArray(data, missing)


def load_items(
    collection: Collection, options: DataOptions, schema: "GridSchema | None"
) -> tuple["GridSchema", list[ArrayData], str]:
    """The schema, the items in one part unless it is windowed, and a note on the layout."""
    name = schema.name if schema else options.kind or _kind_of(collection)
    kind = cast("type[GridSchema]", kind_named(name))
    layout = options.layout
    collection = _with_channels(collection, kind, name, schema)
    if schema:
        grid = schema.shape[1:]
        windowed = schema.windowed
        why = "as for stage one"
    else:
        grid, windowed, why = _layout(collection, kind, layout)
    parts = _pictures(collection, grid) if windowed else [_whole(collection, grid, kind, schema)]
    for part in parts:
        kind.check(part)
    if all(part.missing.all() for part in parts):
        raise InputError("Every value is missing, so there is nothing to learn from.")
    shape = (max(part.values.shape[1] for part in parts), *grid)
    if schema and shape[0] not in (schema.shape[0], *[1] * (kind.is_picture and windowed)):
        raise _unlike(schema, collection)
    schema = schema or replace(
        kind.describe(parts, shape, windowed), channels_last=options.channels_last
    )
    other = "whole" if windowed else "patches"
    how = "Learning patches, to fill at full size" if windowed else "Modelling each item whole"
    hint = "" if layout else f" The other way is --layout {other}."
    return schema, parts, f"{how}: {why}.{hint}"


def _unlike(schema: "GridSchema", collection: Collection) -> InputError:
    shape = collection.shapes[0]
    return InputError(
        f"Stage one was trained on {schema}, but this data has items of shape {shape}."
    )


def _kind_of(collection: Collection) -> str:
    shape = collection.shapes[0]
    whole = (len(collection.shapes), *shape)
    if collection.is_pictures:
        return "image"
    some = collection.read(_chosen(collection, 1 << 22))
    low, high = some.extremes()
    dtype = some.values.dtype
    if len(shape) == 2:
        if shape[0] > 1 and (shape[0] > 16 or shape[1] < 4 * shape[0]):
            raise InputError(
                f"Data of shape {whole} could be grey images or signals with {shape[0]} channels. "
                'Say which with kind="image" or kind="signal" (--kind).'
            )
        if shape[0] == 1 and not dtype.is_floating_point and low >= 0:
            raise InputError(
                f"Whole numbers of shape {whole} could be tokens or measurements. Say which with "
                'kind="tokens" or kind="signal" (--kind).'
            )
    bright = dtype in (*UNSIGNED, torch.bool) or (
        dtype.is_floating_point and 0 <= low <= high <= 1 + ROUNDING
    )
    return "image" if len(shape) == 3 and shape[0] <= MAX_COLOURS and bright else "array"


def _with_channels(
    collection: Collection, kind: "type[GridSchema]", name: str, schema: "GridSchema | None"
) -> Collection:
    """Checked, and with a channel axis if the kind shows that it lacks one."""
    axes = schema.axes if schema else USUAL_AXES.get(name, max(1, len(collection.shapes[0]) - 1))
    if len(collection.shapes[0]) == axes:
        collection = collection.with_channel_axis()
    most = kind.max_channels
    first = collection.shapes[0]
    for shape in set(collection.shapes):
        if schema and len(shape) != axes + 1:
            raise _unlike(schema, collection)
        last = axes > 1 and shape[-1] <= MAX_COLOURS < shape[0]
        if len(shape) != axes + 1 or axes > 3 or not 1 <= shape[0] <= most or 0 in shape or last:
            raise InputError(
                f"Data of kind {name} must be shaped (n, channels, ...), channels first, with at "
                f"most {most} channels and {min(axes, 3)} further axes, but an item has "
                f"shape {shape}."
            )
        if shape[0] != first[0] and not kind.is_picture:
            raise InputError(
                f"Items must have equal channels, but have shapes {first} and {shape}."
            )
    return collection


def _layout(
    collection: Collection, kind: "type[GridSchema]", layout: str | None
) -> tuple[tuple[int, ...], bool, str]:
    grids = [shape[1:] for shape in collection.shapes]
    sizes = Counter(grids)
    count = len(grids)
    usual = tuple(int(side) for side in np.median(grids, 0))
    window = kind.window(len(usual))
    # Sizes can be made alike only for images, which are resized.
    can_be_whole = count > 1 and (
        kind.is_picture or (len(sizes) == 1 and math.prod(usual) <= MAX_WHOLE_CELLS)
    )
    if layout == "whole" and not can_be_whole:
        raise InputError(
            "To be modelled whole, there must be at least two items and, unless they are images, "
            f"of one size with at most {MAX_WHOLE_CELLS:,} positions. Use --layout patches."
        )
    if layout:
        whole = layout == "whole"
        why = "as asked"
    elif can_be_whole and math.prod(usual) <= math.prod(window):
        whole = True
        why = "the items are small"
    elif can_be_whole and count >= ALIGNED_ITEMS and kind.may_be_aligned:
        whole = _alignment(collection) > ALIGNED_SHARE + 0.4 / count  # allowing for chance
        why = f"the items are {'aligned' if whole else 'not aligned'} with each other"
    else:
        whole = False
        why = "the items are few, large or of mixed sizes"
    if not whole:
        if count == 1 and math.prod(usual) < 4 * math.prod(window) and max(usual) < 32:
            raise InputError("Training needs at least two items, or one large one.")
        # A lone item must have room for several windows.
        room = [side if count > 3 or side < max(usual) else side // 3 for side in usual]
        return tuple(map(min, window, room)), True, why
    if (cells := math.prod(usual)) > MAX_WHOLE_CELLS:
        usual = tuple(max(4, round(side * (SHRUNK_CELLS / cells) ** 0.5 / 4) * 4) for side in usual)
    return usual, False, why


def _alignment(collection: Collection) -> float:
    """The share of the variation within items that their mean explains: 0 if unrelated."""
    thumbnails = []
    for index in np.unique(np.linspace(0, len(collection.shapes) - 1, SURVEYED_ITEMS, dtype=int)):
        item = collection.read([index], least=4 * THUMBNAIL)
        seen = ~item.missing
        values, share = (
            F.interpolate(each.mean(1, True), [THUMBNAIL] * (seen.dim() - 2), mode="area").flatten()
            for each in (item.values.float().where(seen, 0), seen.float())
        )
        known = values / share
        thumbnails.append((known - known.nanmean()).nan_to_num())
    # Broad shading, such as a bright sky above or dark corners, is common to unrelated photographs.
    places = torch.meshgrid(*[torch.linspace(-1, 1, THUMBNAIL)] * (seen.dim() - 2), indexing="ij")
    shading = torch.stack([each.flatten() ** power for each in places for power in (1, 2)], 1)
    basis = torch.linalg.qr(shading - shading.mean(0)).Q.float()
    details = torch.stack(thumbnails)
    details, count = F.normalize(details - details @ basis @ basis.T), len(details)
    return float((details.sum(0).square().sum() - count) / (count * (count - 1)))


def _chosen(collection: Collection, cells: int, each: int = 0) -> Sequence[int]:
    """All the items, or as many at random as have that many cells."""
    count = len(collection.shapes)
    most = max(2, cells // (each or math.prod(collection.shapes[0])))
    return np.sort(np.random.default_rng(0).permutation(count)[:most]).tolist()


def _whole(
    collection: Collection,
    grid: tuple[int, ...],
    kind: "type[GridSchema]",
    schema: "GridSchema | None",
) -> ArrayData:
    chosen = _chosen(collection, MOST_CELLS, collection.shapes[0][0] * math.prod(grid))
    if collection.is_one_array and collection.shapes[0][1:] == grid:
        return collection.read(chosen)
    own = collection.shapes[0][1:]
    shrinks = kind.is_picture and (not collection.is_one_array or math.prod(own) > MAX_WHOLE_CELLS)
    if schema and not shrinks and len({grid, *(shape[1:] for shape in collection.shapes)}) > 1:
        raise _unlike(schema, collection)
    items = (collection.read([index], least=max(grid)) for index in chosen)
    pairs = [
        _shrunk(item, grid) if kind.is_picture else (item.values, item.missing) for item in items
    ]
    channels = max([len(values[0]) for values, _ in pairs] + [schema.shape[0] if schema else 1])
    values, missing = (
        torch.cat([each.expand(-1, channels, *grid) for each in both])
        for both in zip(*pairs, strict=True)
    )
    return ArrayData(values, missing)


def _shrunk(image: ArrayData, grid: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """As 16-bit intensities, which hold those of any file exactly."""
    check_intensities(image)
    batch = resized(
        coded(intensities(image.values.dtype, 65535), image.values, image.missing), grid
    )
    return intensities(torch.uint16, 65535).decode(batch.values, torch.uint16), ~batch.seen


def _pictures(collection: Collection, window: tuple[int, ...]) -> list[ArrayData]:
    """Every item, or random parts of them that are still many windows wide."""
    shapes = collection.shapes
    random = np.random.default_rng(0)
    share = MOST_CELLS / sum(map(math.prod, shapes))
    if share >= 1 and collection.is_one_array:
        return [collection.read(range(len(shapes)))]
    parts = []
    for index, shape in enumerate(shapes):
        piece = [min(side, 4 * own) for side, own in zip(shape[1:], window, strict=True)]
        if share >= 1:
            parts.append(collection.read([index]))
        elif count := int(share * math.prod(shape[1:]) / math.prod(piece) + random.random()):
            corners = random.integers(np.subtract(shape[1:], piece) + 1, size=(count, len(piece)))
            parts.append(collection.pieces(index, corners, piece))
    return parts
