"""The energy score on Fashion-MNIST's test images: python fashion.py MODEL|PEER.py ..."""

import sys

import numpy as np
import torch
from protocol import contender, print_row

from pyroimpute.analysis.scores import energy_score
from pyroimpute.io.datasets import read_dataset
from pyroimpute.kinds.grid.holes import mixed_holes
from pyroimpute.randomness import private_generator

ITEMS, DRAWS = 2000, 10

truth = read_dataset("fashion-mnist", test=True).images[:ITEMS].astype(np.float32) / 255
missing = mixed_holes(ITEMS, (28, 28), private_generator(0)).numpy()
print_row("", "energy")
for name in sys.argv[1:]:
    draws = torch.from_numpy(contender(name)(np.where(missing, np.float32("nan"), truth), DRAWS))
    print_row(
        name, f"{energy_score(draws.flatten(2), torch.from_numpy(truth).flatten(1)).mean():.3f}"
    )
