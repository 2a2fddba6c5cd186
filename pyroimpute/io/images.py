"""Image and mask files, as people save them."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from pyroimpute.errors import InputError
from pyroimpute.writing import atomic_file

ORIENTATION = 0x0112  # the EXIF tag
DRAW_MARK = ("Software", "pyroimpute, a numbered draw")
PHOTOMETRIC = 0x0106  # the TIFF tag that is 0 if 0 is white
MAX_PIXELS = 50_000_000
LOSSLESS = (".png", ".tif", ".tiff", ".bmp")
LOSSY = (".jpg", ".jpeg")
WRITABLE = (*LOSSLESS, ".webp", *LOSSY)
READABLE = (*WRITABLE, ".gif", ".pbm", ".pgm", ".ppm")
SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "PNG": {"compress_level": 2},
    "WEBP": {"lossless": True},
    "JPEG": {"quality": 95},
}


@dataclass(frozen=True)
class Picture:
    """An image the way up that it is displayed."""

    colours: np.ndarray  # (1 or 3, height, width): bool, uint8 or uint16
    alpha: np.ndarray | None  # (height, width)
    profile: bytes | None
    dpi: tuple[float, float] | None = None

    @property
    def size(self) -> str:
        return f"{self.colours.shape[2]} x {self.colours.shape[1]}"

    @property
    def white(self) -> int:
        return 1 if self.colours.dtype == bool else np.iinfo(self.colours.dtype).max

    @property
    def transparent(self) -> np.ndarray:
        if self.alpha is None:
            return np.zeros(self.colours.shape[1:], bool)
        return self.alpha < 255

    def filled(self, colours: np.ndarray, holes: np.ndarray) -> "Picture":
        """This picture with the holes taken from `colours`, and opaque."""
        alpha = None if self.alpha is None else np.where(holes, np.uint8(255), self.alpha)
        return replace(self, colours=np.where(holes, colours, self.colours), alpha=alpha)


def image_files(folder: Path) -> list[Path]:
    """The images in a folder, by name, without hidden files and strays."""
    files = sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in READABLE and not path.name.startswith(".") and path.is_file()
    )
    if not files:
        raise InputError(f"There are no images in {folder} (looked for {', '.join(READABLE)}).")
    return files


@contextmanager
def _opened(path: Path, exact: bool) -> Iterator[Image.Image]:
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as file,
        ):
            _check_supported(file, path, exact)
            yield file
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read {path} as an image: {error}") from error


def picture_size(path: Path) -> tuple[int, int, int]:
    """(channels, height, width) as displayed, from the file's header alone."""
    with _opened(path, exact=False) as file:
        # For a PNG, asking would decode the pixels, unless the header had the answer.
        sideways = (file.format != "PNG" or "exif" in file.info) and file.getexif().get(
            ORIENTATION, 1
        ) > 4
        height, width = file.size if sideways else file.size[::-1]
        return 1 if Image.getmodebase(file.mode) == "L" else 3, height, width


def read_picture(path: Path, exact: bool = True, least: int = 0) -> Picture:
    """With `exact`, refuse a file whose pixels could not be written back as they are.

    With `least`, a JPEG may be decoded smaller and sooner, but no smaller than that along a side.
    """
    with _opened(path, exact) as file:
        if least:
            file.draft(None, (least, least))
        greatest = _greatest_value(file)
        image = ImageOps.exif_transpose(file)
    tags = image.info.get("icc_profile"), image.info.get("dpi")
    if image.mode.startswith("I"):
        deep = np.asarray(image)
        if deep.min() < 0 or deep.max() > 65535:
            raise InputError(f"{path} has more than 16 bits a pixel. Save it with 8 or 16.")
        if greatest:
            deep = (deep * (greatest / 65535)).round()
        return Picture(deep.astype(np.uint16)[None], None, *tags)
    if image.has_transparency_data:
        planes = np.asarray(image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA"))
        return Picture(np.moveaxis(planes[..., :-1], -1, 0), planes[..., -1], *tags)
    planes = np.atleast_3d(np.asarray(image if image.mode in ("1", "L") else image.convert("RGB")))
    # Pillow's True is the byte 255, which torch does not read as one.
    return Picture(np.moveaxis(planes != 0 if image.mode == "1" else planes, -1, 0), None, *tags)


def _greatest_value(file: Image.Image) -> int | None:
    """That a PGM or PPM file states, if Pillow would stretch its values to another."""
    tiles: Any = getattr(file, "tile", ())
    stretches = tiles and tiles[0][0].startswith("ppm") and file.mode != "1"
    return tiles[0][3][-1] if stretches else None


def _check_supported(file: Image.Image, path: Path, exact: bool) -> None:
    if file.width * file.height > MAX_PIXELS:
        raise InputError(
            f"{path} is {file.width} x {file.height}, over the limit of {MAX_PIXELS:,} pixels."
        )
    # A phone's JPEG may carry a preview as a second frame.
    if getattr(file, "n_frames", 1) > 1 and file.format != "MPO":
        raise InputError(f"{path} has several frames. Save the one to use as a PNG.")
    deep = any(";16" in str(tile[3]) for tile in getattr(file, "tile", ()))
    if exact and file.mode != "I" and _greatest_value(file) not in (None, 255):
        raise InputError(f"{path} does not have 8 bits a colour, and would change. Save it as PNG.")
    tags = getattr(file, "tag_v2", {})
    if tags.get(ORIENTATION, 1) != 1 or (tags.get(PHOTOMETRIC) == 0 and file.mode[0] == "I"):
        raise InputError(f"{path} is stored turned or inverted. Save it upright, with 0 as black.")
    if exact and deep and file.mode in ("RGB", "RGBA", "LA") and file.format != "BMP":
        raise InputError(f"{path} is 16-bit colour, which would lose depth. Save it with 8 bits.")
    if file.mode == "F" or (exact and file.mode in ("CMYK", "LAB", "YCbCr")):
        raise InputError(f"{path} has pixels of mode {file.mode}. Save it as grey or RGB.")


def read_mask(path: Path, invert: bool = False) -> np.ndarray:
    """(height, width), True where the mask is white, or is painted on a transparent layer."""
    mask = read_picture(path, exact=False)
    level = mask.colours.mean(0)
    if mask.alpha is not None and not mask.alpha.all():
        level = mask.alpha
    # Half the brightest value, so that 0/1, 0/255, coloured and JPEG masks all read alike.
    return (level > level.max() / 2) ^ invert


def write_picture(picture: Picture, path: Path, numbered: bool = False) -> None:
    """A `numbered` draw is marked as one, so that a later run may replace it."""
    planes = [*picture.colours, *([] if picture.alpha is None else [picture.alpha])]
    image = Image.fromarray(planes[0] if len(planes) == 1 else np.stack(planes, -1))
    suffix = path.suffix.lower()
    if image.mode not in ("1", "L", "RGB") and suffix not in (".png", ".tif", ".tiff"):
        raise InputError(f"{path} could not keep the image's depth or transparency. Use .png.")
    form = Image.registered_extensions()[suffix] if suffix != ".png" else "PNG"
    text = PngInfo()
    text.add_text(*DRAW_MARK)
    options = SAVE_OPTIONS.get(form, {}) | ({"pnginfo": text} if numbered else {})
    options |= {"dpi": picture.dpi} if picture.dpi and min(picture.dpi) > 1 else {}
    with atomic_file(path) as file:
        image.save(file, form, icc_profile=picture.profile, **options)


def earlier_draws(folder: Path, stems: Iterable[str], count: int, overwrite: bool) -> list[Path]:
    """Those of an earlier run that `count` new ones leave over. Refuses to replace other files."""
    wanted = set(stems)
    stale = []
    for path in sorted(folder.glob("*-*.png")):
        stem, _, number = path.stem.rpartition("-")
        if stem not in wanted or not re.fullmatch(r"[1-9]\d*", number):
            continue
        with path.open("rb") as file:
            is_draw = "\0".join(DRAW_MARK).encode() in file.read(1 << 16)
        if is_draw and int(number) > count:
            stale.append(path)
        elif not (is_draw or overwrite) and int(number) <= count:
            raise InputError(
                f"A draw would replace {path}. Choose another --out, or add --overwrite."
            )
    return stale


@dataclass(frozen=True)
class HoledPicture:
    picture: Picture
    holes: np.ndarray  # (height, width), True where a pixel is to be filled

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """`x` and `missing` for an imputer. A transparent pixel's colour is no evidence."""
        return self.picture.colours[None], self.holes | self.picture.transparent

    def dilated(self, pixels: int) -> "HoledPicture":
        if not pixels:
            return self
        from scipy.ndimage import maximum_filter  # slow to import, and seldom needed

        reach = min(pixels, max(self.holes.shape))
        return HoledPicture(self.picture, maximum_filter(self.holes, 2 * reach + 1))

    def filled(self, completion: np.ndarray) -> Picture:
        return self.picture.filled(completion, self.holes)


def read_holed(image: Path, mask: Path | None, invert: bool) -> HoledPicture:
    """The holes are the mask's or, without one, the image's transparent pixels."""
    picture = read_picture(image)
    if mask is None:
        if picture.alpha is None:
            raise InputError(
                f"{image} has no transparent pixels to fill. Give --mask, a picture that is white "
                "where pixels are missing."
            )
        return HoledPicture(picture, picture.transparent)
    holes = _fitting_mask(picture, image, mask, invert)
    if (picture.transparent & ~holes).sum() > (~holes).sum() / 2:
        raise InputError(
            f"Most of {image} outside the mask is transparent. Put it on a plain background, or "
            "leave out --mask to fill the transparent pixels."
        )
    return HoledPicture(picture, holes)


def read_training_holes(
    picture: Picture, image: Path, mask: Path | None, invert: bool
) -> np.ndarray:
    return picture.transparent | (_fitting_mask(picture, image, mask, invert) if mask else False)


def _fitting_mask(picture: Picture, image: Path, mask: Path, invert: bool) -> np.ndarray:
    holes = read_mask(mask, invert)
    if holes.shape != picture.colours.shape[1:]:
        raise InputError(
            f"The mask {mask} is {holes.shape[1]} x {holes.shape[0]}, but the image {image} is "
            f"{picture.size}. They must be the same size."
        )
    return holes


def paired_files(images: Path, masks: Path | None) -> list[tuple[Path, Path | None]]:
    """Each image with its mask: one mask serves a folder, and two folders pair up by stem."""
    files = image_files(images) if images.is_dir() else [images]
    if masks is None or not masks.is_dir():
        return [
            (file, masks)
            for file in files
            if not (images.is_dir() and masks and file.samefile(masks))
        ]
    mask_files = by_stem(image_files(masks))
    if lacking := [file.name for file in files if file.stem not in mask_files]:
        raise InputError(f"{masks} has no mask named like {', '.join(lacking[:5])}.")
    return [(file, mask_files[file.stem]) for file in files]


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in paths:
        if files.setdefault(file.stem, file) != file:
            raise InputError(f"{files[file.stem]} and {file} have the same stem. Rename one.")
    return files
