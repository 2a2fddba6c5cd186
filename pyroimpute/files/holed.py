"""An image file together with its holes."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pyroimpute.errors import InputError
from pyroimpute.files.images import Picture, image_files, read_mask, read_picture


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
