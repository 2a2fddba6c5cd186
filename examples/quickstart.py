"""Complete a digit with the packaged model, and ask how likely the truth was."""

from pathlib import Path

import numpy as np
from PIL import Image

import pyroimpute

here = Path(__file__).parent
digit = np.asarray(Image.open(here / "digit.png"))[None, None]  # (1, 1, 28, 28), uint8
missing = np.asarray(Image.open(here / "mask.png")) > 0

imputer = pyroimpute.load("mnist")
draws = imputer.impute(digit, missing, draws=8, seed=0)  # (8, 1, 1, 28, 28), uint8
Image.fromarray(np.hstack(draws[:, 0, 0])).save("draws.png")

(truth,) = imputer.log_prob(digit, missing, seed=0)
(smudge,) = imputer.log_prob(imputer.best_guess(digit, missing), missing, seed=0)
print(f"log p of the true lower part: {truth:.1f}; of the blurred mean: {smudge:.1f}")
