"""Patch models against OpenCV's Telea and scikit-image's biharmonic inpainting.

python inpainting.py photographs|textures FOLDER [STEPS]

Trains a model, unless FOLDER has it already, and prints the PSNR in the
holes of pictures that it was not trained on. It saves a picture of some
fills in FOLDER. Needs scikit-image and opencv-python-headless.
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


def strip(imputer, picture, random):
    """Part of a picture: its holes, the best guess, a draw and the original."""
    truth = channels_first(picture)[:, :160, 130:330]
    missing = holes(truth.shape[1:], "boxes", random) | holes(truth.shape[1:], "strokes", random)
    shown = [imputer.best_guess(truth, missing), imputer.impute(truth, missing, seed=0), truth]
    shown = [np.where(missing, np.reshape([70, 130, 200], (3, 1, 1)), truth), *shown]
    tiles = [
        np.pad(
            np.broadcast_to(each, (3, *missing.shape)),
            [(0, 0), (2, 2), (2, 2)],
            constant_values=255,
        )
        for each in shown
    ]
    return np.moveaxis(np.concatenate(tiles, -1), 0, -1).astype(np.uint8)


if __name__ == "__main__":
    kind, model = sys.argv[1], Path(sys.argv[2], f"{sys.argv[1]}.safetensors")
    training, tests = pictures(kind)
    if not model.exists():
        steps = int(sys.argv[3]) if sys.argv[3:] else None
        pyroimpute.fit(list(map(channels_first, training)), steps=steps, verbose=True).save(model)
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
    strips = [strip(imputer, picture, random) for picture in tests.values()]
    Image.fromarray(np.vstack(strips)).save(model.with_suffix(".png"))
