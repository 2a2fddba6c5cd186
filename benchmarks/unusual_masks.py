"""Energy scores on masks unlike the training mixture: python unusual_masks.py MODEL|PEER.py ..."""

import sys

import numpy as np
import torch
from protocol import COLUMNS, ROWS, contender, mnist, print_row

from pyroimpute.analysis.scores import energy_score

ITEMS, DRAWS = 1000, 10
RADIUS = np.hypot(ROWS - 13.5, COLUMNS - 13.5)
MASKS = {
    "chequerboard of 4 x 4 squares": (ROWS // 4 + COLUMNS // 4) % 2 == 0,
    "three rows in four": ROWS % 4 != 0,
    "all but every third pixel each way": (ROWS % 3 != 0) | (COLUMNS % 3 != 0),
    "diagonal stripes": (ROWS + COLUMNS) // 5 % 2 == 0,
    "a triangle": ROWS > COLUMNS,
    "a ring": (RADIUS > 4) & (RADIUS < 9),
    "two opposite quadrants": (ROWS < 14) ^ (COLUMNS < 14),
}

truth = mnist(test=True)[0][:ITEMS]
contenders, scores = [contender(name) for name in sys.argv[1:]], []
print_row("missing", *sys.argv[1:])
for name, missing in MASKS.items():
    holed = np.where(missing, np.float32("nan"), truth)
    drawn = [torch.from_numpy(draw(holed, DRAWS)).flatten(2) for draw in contenders]
    scores.append([energy_score(each, torch.from_numpy(truth).flatten(1)).mean() for each in drawn])
    print_row(name, *(f"{score:.2f}" for score in scores[-1]))
print_row("mean", *(f"{score:.2f}" for score in np.mean(scores, 0)))
