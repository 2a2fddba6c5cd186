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
from pyroimpute.kinds.grid.encoding import coded
from pyroimpute.kinds.grid.images import ImageSchema

SMALLEST_TILE = 84
LARGEST_TILE = 256
GAP = 4
MOST_TILES = 32  # inputs, and completions of each
HOLE_COLOUR = (70, 130, 200)


class Job(NamedTuple):
    file: Path
    holed: HoledPicture


def check_picture(schema: ImageSchema, job: Job, digits_only: bool) -> None:
    """Refuses one picture now, so that it does not spoil a batch."""
    data = schema.read(*job.holed.arrays)
    if not digits_only and data.values.shape[1] <= schema.shape[0]:
        return
    every = 1 + max(data.values.shape) // 1024
    values, missing = (each[..., ::every, ::every] for each in (data.values, data.missing))
    framing = schema.frame(coded(schema.coding(values.dtype), values, missing))
    if digits_only and not framing.looks_like_ink_on_paper().all():
        raise InputError(
            f"{job.file} does not look like a digit on a plain background, and the default "
            "model knows digits only. (A dark digit needs some of its border outside the "
            "mask.) Train on such images with `pyroimpute train --data FOLDER`, or insist with "
            "--model mnist."
        )


def fill_pictures(
    imputer: Imputer,
    jobs: Iterable[Job],
    request: Request,
    save: Callable[[Job, int, Picture], None],
) -> None:
    """`save` gets each job with the number of a draw, from 0, and that draw."""
    draws = range(request.draws or 1)

    def write(batch: Sequence[Job], number: int, filled: np.ndarray) -> None:
        for job, own in zip(batch, filled, strict=True):
            save(job, number, job.holed.filled(own))

    def parts() -> Iterator[Part]:
        indices = count()
        for batch in _batches(jobs, len(draws)):
            x, missing = map(np.stack, zip(*(job.holed.arrays for job in batch), strict=True))
            at_once = max(1, CELLS_AT_ONCE // x.size)
            for start in draws[::at_once]:
                yield Part(
                    x=x[:, 0],
                    missing=missing[:, None],
                    index=next(indices),
                    draws=draws[start : start + at_once],
                    write=partial(write, batch),
                )

    fill_parts(imputer, parts(), request)


def _batches(jobs: Iterable[Job], draws: int) -> Iterator[Sequence[Job]]:
    batch: list[Job] = []
    for job in jobs:
        own = job.holed.picture.colours
        first = (batch or [job])[0].holed.picture.colours
        if (own.shape, own.dtype) != (first.shape, first.dtype):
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
