"""From a real table with holes to a pooled regression: python survey.py [STEPS]

The data is the 1996 American National Election Study, as statsmodels ships it. Holes are made at
random, more of them among older people, so that the answer without holes is known.
"""

import sys

import numpy as np
import statsmodels.formula.api as smf
from statsmodels.datasets import anes96

import pyroimpute

whole = anes96.load_pandas().data[["selfLR", "PID", "age", "educ", "income", "TVnews", "vote"]]
holes = np.random.default_rng(0).random(whole.shape) < whole[["age"]].to_numpy() / 200
survey = whole.mask(holes & (whole.columns != "age"))
survey.to_csv("survey.csv", index=False)

imputer = pyroimpute.fit(survey, steps=int(sys.argv[1]) if sys.argv[1:] else None)
tables = imputer.impute(survey, draws=20, seed=0)
formula = "PID ~ selfLR + age + educ + income"
pooled = pyroimpute.pool([smf.ols(formula, table).fit() for table in tables])

pooled["without holes"] = smf.ols(formula, whole).fit().params
print(pooled.round(3).to_string())
