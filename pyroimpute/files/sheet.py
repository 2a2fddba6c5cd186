"""One picture of inputs beside their draws."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from pyroimpute.files.holed import HoledPicture
from pyroimpute.files.images import Picture

TILE, GAP = 84, 4
HOLE_COLOUR = (70, 130, 200)


def _tile(picture: Picture, holes: np.ndarray | None = None) -> Image.Image:
    colours = picture.colours
    colours = colours >> 8 if colours.dtype == np.uint16 else colours * (255 // picture.white)
    rgb = np.moveaxis(np.broadcast_to(colours, (3, *colours.shape[1:])), 0, -1).astype(np.uint8)
    if holes is not None:
        rgb[holes] = HOLE_COLOUR
    image = Image.fromarray(rgb)
    scale = TILE / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX)


def sheet_row(holed: HoledPicture, completions: Sequence[Picture]) -> list[Image.Image]:
    """The input, with its holes in blue, and then its completions."""
    return [_tile(holed.picture, holed.holes), *map(_tile, completions)]


def sheet(rows: Sequence[Sequence[Image.Image]]) -> Picture:
    pitch = TILE + GAP
    page = Image.new("RGB", (pitch * len(rows[0]) + 3 * GAP, pitch * len(rows) + GAP), "white")
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles):
            page.paste(tile, (GAP + column * pitch + 2 * GAP * (column > 0), GAP + row * pitch))
    return Picture(np.moveaxis(np.asarray(page), -1, 0), None, None)
