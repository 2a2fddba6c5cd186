"""Filling image files, in batches of like pictures, and a sheet that shows the results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from pyroimpute.errors import InputError
from pyroimpute.imputer import Imputer
from pyroimpute.io.filling import CELLS_AT_ONCE, Part, Request, fill_parts
from pyroimpute.io.images import HoledPicture, Picture
from pyroimpute.kinds.data import ArrayData
from pyroimpute.kinds.grid.encoding import MAX_COLOURS, ImageFraming, coded
from pyroimpute.kinds.grid.images import ImageSchema

SMALLEST_TILE = 84
LARGEST_TILE = 256
GAP = 4
MOST_MARKS = 6  # that holes may cut a digit into
MOST_TILES = 32  # inputs, and completions of each
HOLE_COLOUR = (70, 130, 200)


class Job(NamedTuple):
    file: Path
    holed: HoledPicture
    imputer: Imputer


def _framing(schema: ImageSchema, holed: HoledPicture) -> ImageFraming:
    data = schema.read(*holed.arrays)
    every = 1 + max(data.values.shape) // 1024
    values, missing = (each[..., ::every, ::every] for each in (data.values, data.missing))
    return schema.frame(coded(schema.coding_of(ArrayData(values, missing)), values, missing))


def check_picture(schema: ImageSchema, holed: HoledPicture) -> None:
    """Refuses one picture now, so that it does not spoil a batch."""
    if schema.read(*holed.arrays).values.shape[1] > schema.shape[0]:
        _framing(schema, holed)


def is_digit(digits: ImageSchema, holed: HoledPicture) -> bool:
    """Whether what is seen could be a few strokes of a pen, to the model of these `digits`."""
    colours, holes = holed.arrays
    if min(holes.shape) <= MAX_COLOURS:
        return False
    looks_right = _framing(digits, holed).looks_like_ink_on_paper().all()
    if max(holes.shape) <= 2 * digits.shape[-1]:
        seen = colours[0][:, ~holes] / holed.picture.white
        if (
            not looks_right
            and (seen > 0.98).mean() > 0.3
            and (np.abs(seen - 0.5) < 0.4).mean() < 0.4
        ):
            raise InputError(
                "This looks like a dark digit on paper, which needs some of its border outside the "
                "mask. Or choose with --model mnist or --model photo."
            )
        return bool(looks_right)
    if not looks_right or holes.all():
        return False
    # Text, stars and cells look the same when shrunk. At their own size they are many marks.
    from scipy import ndimage  # slow to import, and seldom needed

    every = 1 + max(holes.shape) // 512
    shades, holes = colours[0, :, ::every, ::every].mean(0), holes[::every, ::every]
    offsets = np.abs(shades - np.median(shades[~holes])) * ~holes
    if not offsets.any():
        return False
    ink = offsets > offsets.max() / 2
    faint = (offsets > offsets.max() / 6) & ~ink
    sizes = np.bincount(ndimage.label(ink, np.ones((3, 3)))[0][ink])
    thickness = 2 * ndimage.distance_transform_edt(ink).max()
    extent = np.ptp(np.argwhere(ink), 0).max()
    # A scratch across a large figure needs its edges continued, and no knowledge of digits.
    is_stroke = (
        thickness < 0.6 * extent and ndimage.distance_transform_edt(holes).max() > extent / 16
    )
    return bool(
        (sizes > sizes.max() / 20).sum() <= MOST_MARKS
        and is_stroke
        and faint.sum() < 1.5 * ink.sum()
    )


def fill_pictures(
    jobs: Iterable[Job],
    request: Request,
    save: Callable[[Job, int, Picture], None],
) -> None:
    """`save` gets each job with the number of a draw, from 0, and that draw."""
    draws = range(request.draws or 1)

    def write(batch: Sequence[Job], number: int, filled: np.ndarray) -> None:
        for job, own in zip(batch, filled, strict=True):
            save(job, number, job.holed.filled(own))

    indices = count()
    for batch in _batches(jobs, len(draws)):
        x, missing = map(np.stack, zip(*(job.holed.arrays for job in batch), strict=True))
        at_once = max(1, CELLS_AT_ONCE // x.size)
        parts = (
            Part(
                x=x[:, 0],
                missing=missing[:, None],
                index=next(indices),
                draws=draws[start : start + at_once],
                write=partial(write, batch),
            )
            for start in draws[::at_once]
        )
        fill_parts(batch[0].imputer, parts, request)


def _kind(job: Job) -> tuple[object, ...]:
    return job.imputer, job.holed.picture.colours.shape, job.holed.picture.colours.dtype


def _batches(jobs: Iterable[Job], draws: int) -> Iterator[Sequence[Job]]:
    batch: list[Job] = []
    for job in jobs:
        own = job.holed.picture.colours
        # A 16-bit picture's white depends on the others that it is given with.
        if batch and (_kind(job) != _kind(batch[0]) or own.dtype == np.uint16):
            yield batch
            batch = []
        batch.append(job)
        if len(batch) * own.size * draws >= CELLS_AT_ONCE // 4:
            yield batch
            batch = []
    if batch:
        yield batch


def _tile(picture: Picture, holes: np.ndarray | None = None) -> Image.Image:
    colours = picture.colours
    colours = colours >> 8 if colours.dtype == np.uint16 else colours * (255 // picture.white)
    rgb = np.moveaxis(np.broadcast_to(colours, (3, *colours.shape[1:])), 0, -1).astype(np.uint8)
    if holes is not None:
        rgb[holes] = HOLE_COLOUR
    image = Image.fromarray(rgb)
    scale = min(max(*image.size, SMALLEST_TILE), LARGEST_TILE) / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX)


class Sheet:
    """A row for each input: itself, with its holes in blue, and then its completions."""

    def __init__(self) -> None:
        self.rows: dict[Path, list[Image.Image]] = {}

    def add(self, file: Path, holed: HoledPicture, completion: Picture) -> None:
        if file not in self.rows and len(self.rows) < MOST_TILES:
            self.rows[file] = [_tile(holed.picture, holed.holes)]
        if file in self.rows and len(self.rows[file]) <= MOST_TILES:
            self.rows[file].append(_tile(completion))

    def picture(self) -> Picture:
        rows = list(self.rows.values())
        pitch = GAP + max(max(tiles[0].size) for tiles in rows)
        page = Image.new("RGB", (pitch * len(rows[0]) + 3 * GAP, pitch * len(rows) + GAP), "white")
        for row, tiles in enumerate(rows):
            for column, tile in enumerate(tiles):
                page.paste(tile, (GAP + column * pitch + 2 * GAP * (column > 0), GAP + row * pitch))
        return Picture(np.moveaxis(np.asarray(page), -1, 0), None, None)
