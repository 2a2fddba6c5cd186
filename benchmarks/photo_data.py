"""The packaged photo model's training pictures: python photo_data.py SHARE FOLDER

SHARE is the usr/share folder of the Debian packages that CREDITS.md lists. Wallpapers are large
and smooth, so each is shrunk to several sizes, turned and recoloured.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

BACKGROUNDS = [
    "Bridge_*",
    "Dragonfly_*",
    "Kleiber_*",
    "Picture_*",
    "Wine_*",
    "aitzgorri_*",
    "free_*",
    "friends_*",
    "greentock_*",
    "life_*",
    "picosdeeuropa_*",
    "seeding_*",
    "sunset_*",
    "firstgeneration.jpg",
    "string.jpg",
    "mate/abstract/Elephants.jpg",
    "mate/nature/*",
]
WALLPAPERS = [
    "Autumn",
    "BytheWater",
    "ColdRipple",
    "ColorfulCups",
    "EveningGlow",
    "FallenLeaf",
    "Grey",
    "OneStandsOut",
    "Path",
    "SafeLanding",
]
SIDE = 192
CROPS = 900
TRIES = 2  # for each crop, of which the busiest is kept


def crop(picture, random):
    """A square from the picture, shrunk to between 250 and 1,300 pixels high."""
    reach = min(picture.size) * SIDE / (250 * 5.2 ** random.random())
    angle = random.uniform(-45, 45) * (random.random() < 0.4)
    outer = min(*picture.size, reach * np.sqrt(2) * np.cos(np.radians(45 - abs(angle))))
    left, top = random.random(2) * (np.array(picture.size) - outer)
    side = round(SIDE * np.sqrt(2) * np.cos(np.radians(45 - abs(angle))))
    box = left, top, left + outer, top + outer
    square = picture.resize((2 * side, 2 * side), Image.Resampling.BICUBIC, box)
    square = ImageOps.crop(square.rotate(angle, Image.Resampling.BICUBIC), side - SIDE)
    return square.resize((SIDE, SIDE), Image.Resampling.LANCZOS)


def recoloured(square, random):
    if random.random() < 0.5:
        square = ImageOps.autocontrast(square, 0.2, preserve_tone=True)
    pixels = np.asarray(square) / 255
    if random.random() < 0.5:
        pixels = pixels[..., random.permutation(3)]
    if random.random() < 0.15:
        pixels = 1 - pixels
    grey = pixels.mean(-1, keepdims=True)
    colour = random.uniform(0.3, 1) * (random.random() > 0.25)
    grain = random.normal(size=grey.shape) * random.uniform(0, 0.015) * (random.random() < 0.4)
    pixels = (grey + colour * (pixels - grey)).clip(0, 1) ** np.exp(random.normal(0, 0.25)) + grain
    return Image.fromarray((255 * pixels.clip(0, 1)).round().astype(np.uint8))


def detail(square):
    grey = np.asarray(square.convert("L").reduce(4), float)
    return np.abs(np.diff(grey)).mean() + np.abs(np.diff(grey, axis=0)).mean()


share, folder = map(Path, sys.argv[1:])
files = [file for name in BACKGROUNDS for file in sorted(share.glob(f"backgrounds/{name}"))]
files += [
    max(share.glob(f"wallpapers/{name}/contents/images/*"), key=lambda file: file.lstat().st_size)
    for name in WALLPAPERS
]
random = np.random.default_rng(0)
folder.mkdir(exist_ok=True)
pictures = [ImageOps.cover(Image.open(file).convert("RGB"), (1500, 1500)) for file in files]
weights = np.array([detail(ImageOps.cover(each, (400, 400))) for each in pictures]) ** 0.7
for number, chosen in enumerate(random.choice(len(files), CROPS, p=weights / weights.sum())):
    busiest = max((crop(pictures[chosen], random) for _ in range(TRIES)), key=detail)
    recoloured(busiest, random).save(folder / f"{number}.png", compress_level=1)
