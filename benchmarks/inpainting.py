"""Patch models against OpenCV's Telea and scikit-image's biharmonic inpainting.

python inpainting.py photographs|textures FOLDER

Trains a model with default settings, unless FOLDER has it already, and prints the PSNR in the
holes of pictures that it was not trained on. Needs scikit-image and opencv-python-headless.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw
from protocol import print_row
from skimage import data
from skimage.restoration import inpaint_biharmonic

import pyroimpute


def pictures(kind):
    """Those to train on, and by name those to test on."""
    if kind == "photographs":
        training = [
            data.stereo_motorcycle()[0],
            data.rocket(),
            data.immunohistochemistry(),
            data.coffee(),
        ]
        return training, {"astronaut": data.astronaut(), "cat": data.chelsea()}
    textures = {name: getattr(data, name)() for name in ("brick", "grass", "gravel")}
    return [each[:352] for each in textures.values()], {k: v[352:] for k, v in textures.items()}


def holes(shape, pattern, random):
    mask = Image.new("1", shape[::-1])
    pen = ImageDraw.Draw(mask)
    for _ in range(shape[0] * shape[1] // (5000 if pattern == "boxes" else 16000)):
        start = random.integers(np.array(mask.size) - 16)
        if pattern == "boxes":
            pen.rectangle([*start, *(start + 15)], 1)
        else:
            path = start + random.normal(0, 25, (5, 2)).cumsum(0)
            pen.line(path.ravel().tolist(), 1, int(random.integers(3, 10)), "curve")
    return np.asarray(mask) != 0


def channels_first(picture):
    return np.moveaxis(np.atleast_3d(picture), -1, 0)


def fills(imputer, picture, missing):
    given, colour = np.where(missing, 0, channels_first(picture)), picture.ndim == 3
    plain = np.moveaxis(given, 0, -1).squeeze().copy()
    return [
        imputer.best_guess(given, missing),
        channels_first(cv2.inpaint(plain, missing.astype(np.uint8), 3, cv2.INPAINT_TELEA)),
        channels_first(
            255 * inpaint_biharmonic(plain, missing, channel_axis=-1 if colour else None)
        ),
    ]


if __name__ == "__main__":
    kind, model = sys.argv[1], Path(sys.argv[2], f"{sys.argv[1]}.safetensors")
    training, tests = pictures(kind)
    if not model.exists():
        pyroimpute.fit(list(map(channels_first, training)), verbose=True).save(model)
    imputer, random = pyroimpute.load(model), np.random.default_rng(0)
    print_row(
        f"{sum(each.seconds for each in imputer.model.history):.0f} s of training",
        "holes",
        "pyroimpute",
        "Telea",
        "biharmonic",
    )
    for name, picture in tests.items():
        for pattern in ("strokes", "boxes"):
            masks = [holes(picture.shape[:2], pattern, random) for _ in range(3)]
            truth = channels_first(picture).astype(float)
            squares = [
                [((fill - truth)[:, mask] ** 2).mean() for fill in fills(imputer, picture, mask)]
                for mask in masks
            ]
            print_row(
                name,
                pattern,
                *(f"{10 * np.log10(255**2 / each):.2f}" for each in np.mean(squares, 0)),
            )
