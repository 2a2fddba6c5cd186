"""What the critic's candidates buy, and cost: python candidates.py MODEL"""

import sys
import time

from protocol import ROWS, mnist, print_row

import pyroimpute

ITEMS, DRAWS = 1000, 10

imputer, truth = pyroimpute.load(sys.argv[1]), mnist(test=True)[0][:ITEMS]
print_row("candidates", "energy", "nll", "draws a second")
for candidates in (1, 4, 16):
    scores = pyroimpute.evaluate(imputer, truth, particles=10, candidates=candidates)["model"]
    began = time.perf_counter()
    imputer.impute(truth, ROWS >= 10, draws=DRAWS, seed=0, candidates=candidates)
    rate = ITEMS * DRAWS / (time.perf_counter() - began)
    print_row(candidates, f"{scores['energy']:.3f}", f"{scores['nll']:.2f}", f"{rate:,.0f}")
