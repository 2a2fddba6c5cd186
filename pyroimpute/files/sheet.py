"""One picture of inputs beside their draws."""

from pathlib import Path

import numpy as np
from PIL import Image

from pyroimpute.files.holed import HoledPicture
from pyroimpute.files.images import Picture

SMALLEST_TILE, LARGEST_TILE, GAP = 84, 256, 4
MOST_TILES = 32  # inputs, and completions of each
HOLE_COLOUR = (70, 130, 200)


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
