"""Image and mask files, as people save them."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pyroimpute.errors import InputError
from pyroimpute.files.writing import write_atomically

ORIENTATION = 0x0112  # the EXIF tag
MAX_PIXELS = 50_000_000
LOSSLESS = (".png", ".tif", ".tiff", ".bmp")
LOSSY = (".jpg", ".jpeg")
WRITABLE = (*LOSSLESS, ".webp", *LOSSY)
READABLE = (*WRITABLE, ".gif", ".pbm", ".pgm", ".ppm")
SAVE_OPTIONS: dict[str, dict[str, int]] = {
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
        image = ImageOps.exif_transpose(file)
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I"):
        deep = np.asarray(image)
        if deep.min() < 0 or deep.max() > 65535:
            raise InputError(f"{path} has more than 16 bits a pixel. Save it with 8 or 16.")
        return Picture(deep.astype(np.uint16)[None], None, profile)
    if image.has_transparency_data:
        planes = np.asarray(image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA"))
        return Picture(np.moveaxis(planes[..., :-1], -1, 0), planes[..., -1], profile)
    planes = np.atleast_3d(np.asarray(image if image.mode in ("1", "L") else image.convert("RGB")))
    # Pillow's True is the byte 255, which torch does not read as one.
    return Picture(np.moveaxis(planes != 0 if image.mode == "1" else planes, -1, 0), None, profile)


def _check_supported(file: Image.Image, path: Path, exact: bool) -> None:
    if file.width * file.height > MAX_PIXELS:
        raise InputError(
            f"{path} is {file.width} x {file.height}, over the limit of {MAX_PIXELS:,} pixels."
        )
    # A phone's JPEG may carry a preview as a second frame.
    if getattr(file, "n_frames", 1) > 1 and file.format != "MPO":
        raise InputError(f"{path} has several frames. Save the one to use as a PNG.")
    deep = any(";16" in str(tile[3]) for tile in getattr(file, "tile", ()))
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


def write_picture(picture: Picture, path: Path) -> None:
    planes = [*picture.colours, *([] if picture.alpha is None else [picture.alpha])]
    image = Image.fromarray(planes[0] if len(planes) == 1 else np.stack(planes, -1))
    suffix = path.suffix.lower()
    if image.mode not in ("1", "L", "RGB") and suffix not in (".png", ".tif", ".tiff"):
        raise InputError(f"{path} could not keep the image's depth or transparency. Use .png.")
    content = io.BytesIO()
    form = Image.registered_extensions()[suffix] if suffix != ".png" else "PNG"
    image.save(content, form, icc_profile=picture.profile, **SAVE_OPTIONS.get(form, {}))
    write_atomically(path, content.getvalue())
