"""Likelihoods on two published protocols, in nats over the MNIST test set.

python likelihood.py quadrants MODEL
python likelihood.py band FILE [MINUTES]    # first trains FILE on binarised digits, if it is absent
"""

import sys
from pathlib import Path

import numpy as np
from protocol import COLUMNS, ROWS, mnist, print_row

import pyroimpute

QUADRANTS_SEEN = {
    "bottom-left quadrant": (ROWS >= 14) & (COLUMNS < 14),
    "left half": COLUMNS < 14,
    "all but the bottom-right quadrant": (ROWS < 14) | (COLUMNS < 14),
}


def summary(log_probs: np.ndarray) -> str:
    return f"{-log_probs.mean():.2f} ± {log_probs.std() / len(log_probs) ** 0.5:.2f}"


def quadrants(model: str) -> None:
    """Pyro's CVAE tutorial: cross-entropy on grey pixels, as an ELBO averaged over 10 particles."""
    imputer, truth = pyroimpute.load(model), mnist(test=True)[0]
    print_row("seen", "negative ELBO", "10 importance samples")
    for name, seen in QUADRANTS_SEEN.items():
        # One particle has the ELBO's expectation, and 10,000 digits average its noise away.
        bounds = (imputer.log_prob(truth, ~seen, particles, seed=0) for particles in (1, 10))
        print_row(name, *map(summary, bounds))


def band(file: str, minutes: str = "15") -> None:
    """VAEAC's notebook: rounded pixels, three adjacent rows seen, 100 importance samples."""
    if not Path(file).exists():
        pyroimpute.fit(mnist(test=False)[0].round(), minutes=float(minutes)).save(file)
    truth = mnist(test=True)[0].round()
    first = np.random.default_rng(0).integers(25, size=(len(truth), 1, 1, 1))
    missing = (first > ROWS) | (first + 3 <= ROWS)
    imputer = pyroimpute.load(file)
    for name, candidates in {"as drawn, with the critic": None, "the flow alone": 1}.items():
        print_row(
            name, summary(imputer.log_prob(truth, missing, 100, seed=0, candidates=candidates))
        )


{"quadrants": quadrants, "band": band}[sys.argv[1]](*sys.argv[2:])
