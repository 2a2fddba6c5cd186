"""A very wide table beside scikit-learn's KNNImputer: python wide.py [ROWS] [COLUMNS]

The columns follow ten shared factors, and come in shuffled modules of five that share one more, as
genes do. A fifth of the cells are hidden.
"""

import resource
import sys
import time

import numpy as np
from protocol import print_row
from sklearn.impute import KNNImputer

import pyroimpute

rows, columns = map(int, [*sys.argv[1:], *(200, 5000)[len(sys.argv) - 1 :]])
random = np.random.default_rng(0)
factors = random.normal(size=(rows, 10)) @ random.normal(size=(10, columns)) / 10**0.5
modules = random.normal(size=(rows, columns // 5 + 1))[:, random.permutation(columns) // 5]
truth = factors + 0.7 * modules + 0.5 * random.normal(size=(rows, columns))
holed = np.where(missing := random.random(truth.shape) < 0.2, np.nan, truth)


def timed(job):
    began = time.perf_counter()
    return job(), f"{time.perf_counter() - began:.1f}"


def error(filled):
    return f"{((filled - truth) / truth.std(0))[missing].std():.3f}"


print_row("", "seconds", "error, in standard deviations")
imputer, seconds = timed(lambda: pyroimpute.fit(holed))
print_row("fit", seconds, "")
for name, job in {
    "impute": lambda: imputer.impute(holed, seed=0),
    "best_guess": lambda: imputer.best_guess(holed),
    "KNNImputer": lambda: KNNImputer().fit_transform(holed),
}.items():
    filled, seconds = timed(job)
    print_row(name, seconds, error(filled))
print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
