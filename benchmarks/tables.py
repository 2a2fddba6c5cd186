"""Table imputers side by side: python tables.py TABLE.csv ... [--only NAME,NAME]

Hides 30% of each table's cells, at random (mcar) or by the values of other columns (mar). Prints a
line of JSON for each table, kind of holes and imputer. The peers need R with mice, nnet and rpart,
and MICEFOREST_PYTHON set to the interpreter that peers/forest.py asks for.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd

DRAWS, SHARE, NEW_ROWS = 5, 0.3, 10_000
PEERS = Path(__file__).parent / "peers"
read = partial(pd.read_csv, keep_default_na=False, na_values=[""])


def with_holes(table, mechanism, seed=7):
    """Under mar, three columns in ten stay whole, and their ranks set the odds of each hole."""
    rng = np.random.default_rng(seed)
    odds = np.full(table.shape, SHARE / (1 - SHARE))
    if mechanism == "mar":
        whole = rng.choice(table.shape[1], max(1, round(0.3 * table.shape[1])), replace=False)
        ranks = table.iloc[:, whole].rank(pct=True).fillna(0.5).to_numpy()
        pull = ranks @ rng.normal(size=(len(whole), table.shape[1]))
        odds *= np.exp((pull - pull.mean(0)) / pull.std(0))
        odds[:, whole] = 0
    return table.mask(rng.random(table.shape) < odds / (1 + odds))


def scores(truth, holed, fills):
    """Numbers count in standard deviations, and a wrong label as 1."""
    hidden, numbers = holed.isna() & truth.notna(), truth.select_dtypes("number").columns
    labels, spread = truth.columns.difference(numbers), truth[numbers].std()

    def squares(a, b):
        gaps = ((a[numbers] - b[numbers]) / spread) ** 2
        return gaps.join((a[labels] != b[labels]).astype(float)).where(hidden)

    def distance(a, b):
        return np.sqrt(squares(a, b).sum(axis=1))[hidden.any(axis=1)].mean()

    if len(fills) == 1:
        return {"rmse": np.nanmean(squares(fills[0], truth)[numbers]) ** 0.5}
    between = np.mean([distance(*pair) for pair in combinations(fills, 2)])
    return {"energy": np.mean([distance(fill, truth) for fill in fills]) - between / 2}


def timed(job):
    began = time.perf_counter()
    return job(), time.perf_counter() - began


def external(program, holed, *options):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "holed.csv"), Path(folder, "draws.csv")
        holed.to_csv(source, index=False)
        words = [*program, source, target, str(DRAWS), *options]
        printed = subprocess.run(words, check=True, capture_output=True, text=True).stdout
        stacked = read(target)[holed.columns]
    starts = range(0, len(stacked), len(holed))
    fills = [stacked[start : start + len(holed)].reset_index(drop=True) for start in starts]
    return fills, json.loads(printed.splitlines()[-1])


def ours(holed):
    from pyroimpute import fit

    imputer, fitting = timed(lambda: fit(holed, verbose=False))
    fills, drawing = timed(lambda: imputer.impute(holed, draws=DRAWS, seed=0))
    new_rows = holed.sample(NEW_ROWS, replace=True, random_state=0)
    figures = {
        "seconds": fitting + drawing,
        "rows_a_second": NEW_ROWS / timed(lambda: imputer.impute(new_rows))[1],
        "best_guess": imputer.best_guess(holed),
    }
    return fills, figures


def scikit_learn(name, holed):
    """On standardised numbers and one-hot labels. Only the numbers are scored."""
    from sklearn import impute
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401

    numbers = holed.select_dtypes("number")
    labels = holed.drop(columns=numbers.columns)
    codes = [
        pd.get_dummies(labels[each], dtype=float).mask(labels[each].isna(), axis=0)
        for each in labels
    ]
    inputs = np.hstack([(numbers - numbers.mean()) / numbers.std(), *codes])
    filled, seconds = timed(lambda: getattr(impute, name)().fit_transform(inputs))
    filled = pd.DataFrame(filled[:, : numbers.shape[1]], columns=numbers.columns)
    return [labels.join(filled * numbers.std() + numbers.mean())], {"seconds": seconds}


MICE = ["Rscript", PEERS / "mice.R"]
IMPUTERS = {
    "pyroimpute": ours,
    "mice": partial(external, MICE),
    "mice cart": lambda holed: external(MICE, holed, "cart"),
    "miceforest": partial(
        external, [os.environ.get("MICEFOREST_PYTHON", sys.executable), PEERS / "forest.py"]
    ),
    "IterativeImputer": partial(scikit_learn, "IterativeImputer"),
    "KNNImputer": partial(scikit_learn, "KNNImputer"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--only", default=",".join(IMPUTERS))
    given = parser.parse_args()
    for path, mechanism, name in product(given.tables, ("mcar", "mar"), given.only.split(",")):
        truth = read(path)
        holed = with_holes(truth, mechanism)
        line = {"table": path.stem, "holes": mechanism, "imputer": name}
        try:
            fills, figures = IMPUTERS[name](holed)
        except subprocess.CalledProcessError as error:
            print(json.dumps(line | {"fails": error.stderr.splitlines()[-1]}), flush=True)
            continue
        if "best_guess" in figures:
            figures |= scores(truth, holed, [figures.pop("best_guess")])
        figures |= scores(truth, holed, fills)
        print(json.dumps(line | {key: round(each, 4) for key, each in figures.items()}), flush=True)
