"""Do pooled 95% intervals hold the truth? python intervals.py ROWS REPEATS

The study is a logistic regression on a skewed dose, a count, an ordered label and a flag. The dose
loses about a third of its values, more where the outcome is 1, and the count and label a fifth.
"""

import sys

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from protocol import print_row
from scipy.special import expit

import pyroimpute

DRAWS = 10
TRUTH = pd.Series({"np.log(dose)": 0.8, "visits": -0.3, "treated": 0.5})
FORMULA = "cured ~ np.log(dose) + visits + treated + I(stage == 'late')"


def simulate(rows, random):
    frailty = random.normal(size=rows)
    table = pd.DataFrame(
        {
            "dose": np.exp(0.5 * frailty + 0.8 * random.normal(size=rows)),
            "visits": random.poisson(np.exp(0.5 + 0.4 * frailty)),
            "stage": np.array(["early", "middle", "late"])[
                np.digitize(frailty + random.normal(size=rows), [-0.6, 0.6])
            ],
            "treated": random.integers(2, size=rows),
        }
    )
    effects = np.column_stack([np.log(table.dose), table.visits, table.treated]) @ TRUTH.to_numpy()
    table["cured"] = random.binomial(1, expit(0.4 + effects - 0.4 * (table.stage == "late")))
    chances = {"dose": 0.2 + 0.25 * table.cured, "visits": 0.2, "stage": 0.1 + 0.2 * table.treated}
    return table.assign(
        **{name: table[name].mask(random.random(rows) < chance) for name, chance in chances.items()}
    )


rows, repeats = map(int, sys.argv[1:])
results = []
for seed in range(repeats):
    holed = simulate(rows, np.random.default_rng(seed))
    tables = pyroimpute.fit(holed, seed=seed, verbose=False).impute(holed, draws=DRAWS, seed=seed)
    results.append(pyroimpute.pool([smf.logit(FORMULA, table).fit(disp=0) for table in tables]))
print_row(f"{rows} rows, {repeats} repeats", "truth", "coverage", "bias", "width")
for term, truth in TRUTH.items():
    own = pd.DataFrame([each.loc[term] for each in results])
    figures = (
        (own.lower <= truth) & (truth <= own.upper),
        own.estimate - truth,
        own.upper - own.lower,
    )
    print_row(term, truth, *(f"{each.mean():.3f}" for each in figures))
