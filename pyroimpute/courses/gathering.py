"""From a collection of items to what is trained on: whole items, or pictures to cut windows from.

Only a bounded random part of a very large collection is read into memory.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pyroimpute.blueprints import GridSchema
from pyroimpute.errors import InputError
from pyroimpute.files.collections import Collection
from pyroimpute.schema import arrays, images
from pyroimpute.schema.arrays import ArraySchema, check_finite
from pyroimpute.schema.codings import UNSIGNED, intensities
from pyroimpute.schema.framing import resized
from pyroimpute.schema.grids import Grids, coded
from pyroimpute.schema.images import ImageSchema, check_intensities

MOST_CELLS = 100_000_000  # held in memory
MAX_WHOLE_CELLS, SHRUNK_CELLS = 128 * 128, 96 * 96  # positions in an item that is modelled whole
WINDOWS = {1: (256,), 2: (64, 64), 3: (16, 16, 16)}
TOKEN_WINDOW = 64
ALIGNED_ITEMS, SURVEYED_ITEMS, ALIGNED_SHARE, THUMBNAIL = 12, 100, 0.04, 16


class Gathered(NamedTuple):
    schema: GridSchema
    parts: list[Grids]  # one, of the schema's shape, unless the schema is windowed
    note: str


def gather(
    collection: Collection, kind: str | None, layout: str | None, schema: GridSchema | None
) -> Gathered:
    """`schema` is stage one's, if that is already trained."""
    if schema:
        kind = "tokens" if getattr(schema, "tokens", ()) else schema.kind
    kind = kind or _kind_of(collection)
    collection = _with_channels(collection, kind, schema)
    if schema:
        grid, windowed, why = schema.shape[1:], schema.windowed, "as for stage one"
    else:
        grid, windowed, why = _layout(collection, kind, layout)
    parts = _pictures(collection, grid) if windowed else [_whole(collection, grid, kind, schema)]
    for part in parts:
        check_intensities(part) if kind == "image" else check_finite(part)
    if all(part.missing.all() for part in parts):
        raise InputError("Every value is missing, so there is nothing to learn from.")
    shape = (max(part.values.shape[1] for part in parts), *grid)
    if schema and shape[0] not in (schema.shape[0], *[1] * (kind == "image" and windowed)):
        raise _unlike(schema, collection)
    if not schema and kind == "image":
        schema = ImageSchema.describing(parts, shape, windowed)
    schema = schema or ArraySchema.describing(parts, shape, windowed, kind == "tokens")
    other = "whole" if windowed else "patches"
    how = "Learning patches, to fill at full size" if windowed else "Modelling each item whole"
    hint = "" if layout else f" The other way is --layout {other}."
    return Gathered(schema, parts, f"{how}: {why}.{hint}")


def _unlike(schema: GridSchema, collection: Collection) -> InputError:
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
        dtype.is_floating_point and 0 <= low <= high <= 1 + images.ROUNDING
    )
    return "image" if len(shape) == 3 and shape[0] <= images.MAX_CHANNELS and bright else "array"


def _with_channels(collection: Collection, kind: str, schema: GridSchema | None) -> Collection:
    """Checked, and with a channel axis if the kind shows that it lacks one."""
    usual = {"image": 2, "signal": 1, "video": 3, "volume": 3}
    axes = (
        len(schema.shape) - 1 if schema else usual.get(kind, max(1, len(collection.shapes[0]) - 1))
    )
    if len(collection.shapes[0]) == axes:
        collection = collection.with_channel_axis()
    most = images.MAX_CHANNELS if kind == "image" else arrays.MAX_CHANNELS
    first = collection.shapes[0]
    for shape in set(collection.shapes):
        if schema and len(shape) != axes + 1:
            raise _unlike(schema, collection)
        last = axes > 1 and shape[-1] <= images.MAX_CHANNELS < shape[0]
        if len(shape) != axes + 1 or axes > 3 or not 1 <= shape[0] <= most or 0 in shape or last:
            raise InputError(
                f"Data of kind {kind} must be shaped (n, channels, ...), channels first, with at "
                f"most {most} channels and {min(axes, 3)} further axes, but an item has "
                f"shape {shape}."
            )
        if shape[0] != first[0] and kind != "image":
            raise InputError(
                f"Items must have equal channels, but have shapes {first} and {shape}."
            )
    return collection


def _layout(
    collection: Collection, kind: str, layout: str | None
) -> tuple[tuple[int, ...], bool, str]:
    grids = [shape[1:] for shape in collection.shapes]
    sizes, count = Counter(grids), len(grids)
    usual = tuple(int(side) for side in np.median(grids, 0))
    window = (TOKEN_WINDOW,) if kind == "tokens" and len(usual) == 1 else WINDOWS[len(usual)]
    # Sizes can be made alike only for images, which are resized.
    can_be_whole = count > 1 and (
        kind == "image" or (len(sizes) == 1 and math.prod(usual) <= MAX_WHOLE_CELLS)
    )
    if layout == "whole" and not can_be_whole:
        raise InputError(
            "To be modelled whole, there must be at least two items and, unless they are images, "
            f"of one size with at most {MAX_WHOLE_CELLS:,} positions. Use --layout patches."
        )
    if layout:
        whole, why = layout == "whole", "as asked"
    elif can_be_whole and math.prod(usual) <= math.prod(window):
        whole, why = True, "the items are small"
    elif can_be_whole and count >= ALIGNED_ITEMS and kind != "tokens":
        whole = _shared_layout(collection) > ALIGNED_SHARE + 0.4 / count  # allowing for chance
        why = f"the items are {'aligned' if whole else 'not aligned'} with each other"
    else:
        whole, why = False, "the items are few, large or of mixed sizes"
    if not whole:
        if count == 1 and math.prod(usual) < 4 * math.prod(window) and max(usual) < 32:
            raise InputError("Training needs at least two items, or one large one.")
        # A lone item must have room for several windows.
        room = [side if count > 3 or side < max(usual) else side // 3 for side in usual]
        return tuple(map(min, window, room)), True, why
    if (cells := math.prod(usual)) > MAX_WHOLE_CELLS:
        usual = tuple(max(4, round(side * (SHRUNK_CELLS / cells) ** 0.5 / 4) * 4) for side in usual)
    return usual, False, why


def _shared_layout(collection: Collection) -> float:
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
    basis, details = torch.linalg.qr(shading - shading.mean(0)).Q.float(), torch.stack(thumbnails)
    details, count = F.normalize(details - details @ basis @ basis.T), len(details)
    return float((details.sum(0).square().sum() - count) / (count * (count - 1)))


def _chosen(collection: Collection, cells: int, each: int = 0) -> Sequence[int]:
    """All the items, or as many at random as have that many cells."""
    count = len(collection.shapes)
    most = max(2, cells // (each or math.prod(collection.shapes[0])))
    return np.sort(np.random.default_rng(0).permutation(count)[:most]).tolist()


def _whole(
    collection: Collection, grid: tuple[int, ...], kind: str, schema: GridSchema | None
) -> Grids:
    chosen = _chosen(collection, MOST_CELLS, collection.shapes[0][0] * math.prod(grid))
    if collection.is_one_array and collection.shapes[0][1:] == grid:
        return collection.read(chosen)
    own = collection.shapes[0][1:]
    shrinks = kind == "image" and (not collection.is_one_array or math.prod(own) > MAX_WHOLE_CELLS)
    if schema and not shrinks and len({grid, *(shape[1:] for shape in collection.shapes)}) > 1:
        raise _unlike(schema, collection)
    items = (collection.read([index], least=max(grid)) for index in chosen)
    pairs = [
        _shrunk(item, grid) if kind == "image" else (item.values, item.missing) for item in items
    ]
    channels = max([len(values[0]) for values, _ in pairs] + [schema.shape[0] if schema else 1])
    values, missing = (
        torch.cat([each.expand(-1, channels, *grid) for each in both])
        for both in zip(*pairs, strict=True)
    )
    return Grids(values, missing)


def _shrunk(image: Grids, grid: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """As 16-bit intensities, which hold those of any file exactly."""
    check_intensities(image)
    batch = resized(coded(intensities(image.values.dtype), image.values, image.missing), grid)
    return intensities(torch.uint16).decode(batch.values, torch.uint16), ~batch.seen


def _pictures(collection: Collection, window: tuple[int, ...]) -> list[Grids]:
    """Every item, or random parts of them that are still many windows wide."""
    shapes, random = collection.shapes, np.random.default_rng(0)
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
