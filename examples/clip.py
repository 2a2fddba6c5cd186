"""Restore lost frames of a clip, in which a real handwritten digit drifts and bounces.

python clip.py [STEPS]
"""

import sys

import numpy as np
from PIL import Image

import pyroimpute
from pyroimpute.io.datasets import read_dataset

FRAMES, SIDE, DIGIT = 16, 32, 20
random = np.random.default_rng(0)


def clip_of(digit):
    clip, room = np.zeros((1, FRAMES, SIDE, SIDE), np.uint8), SIDE - DIGIT
    start, speed = random.integers(2 * room, size=2), random.integers(-1, 2, size=2)
    for frame in range(FRAMES):
        top, left = abs((start + speed * frame) % (2 * room) - room)
        clip[0, frame, top : top + DIGIT, left : left + DIGIT] = digit[0, 4:24, 4:24]
    return clip


clips = np.stack([clip_of(digit) for digit in read_dataset("mnist-sample").images[:2040]])
training, truth = clips[:2000], clips[2000:]
imputer = pyroimpute.fit(training, steps=int(sys.argv[1]) if sys.argv[1:] else None)

lost = [3, 4, 8, 11, 12]
missing = np.isin(np.arange(FRAMES), lost)[:, None, None]
guess = imputer.best_guess(truth, missing)
kept = np.delete(np.arange(FRAMES), lost)
weights = np.array([np.interp(range(FRAMES), kept, one) for one in np.eye(len(kept))])
blend = np.einsum("kt,nckhw->ncthw", weights, truth[:, :, kept])
ratio = np.mean((guess - truth.astype(float)) ** 2) / np.mean((blend - truth) ** 2)
print(f"squared error: {ratio:.2f} of linear interpolation's")

liveliest = (truth[:, :, 1:] != truth[:, :, :-1]).sum((1, 2, 3, 4)).argmax()
strips = [np.hstack(each[liveliest, 0, 2:14]) for each in (truth, blend, guess)]
Image.fromarray(np.vstack(strips).astype(np.uint8).repeat(2, 0).repeat(2, 1)).save("clip.png")
