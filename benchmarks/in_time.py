"""Rows in time, beside SAITS on the same holes and cores: python in_time.py SHARED [STUDY...]

SAITS (pip install pypots) trains for five times as long as pyroimpute takes to fit and draw, on
windows of 48 rows, and keeps its best weights on cells held out.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from protocol import print_row
from pypots.imputation import SAITS

import pyroimpute

sys.path.insert(0, str(Path(sys.argv[1]) / "yardstick"))
import series

WINDOW = 48
LONGER = 5


def ours(holed, draws, seed):
    return pyroimpute.fit(holed, seed=seed, verbose=False).impute(holed, draws=draws, seed=seed)


def windows(study):
    """(count, WINDOW) rows that tile each series. A short one is padded with -1."""
    rows = np.arange(len(study.truth))
    groups = study.truth.groupby(study.group).indices.values() if study.group else [rows]
    padded = (np.pad(own, (0, -len(own) % WINDOW), constant_values=-1) for own in groups)
    return np.concatenate(list(padded)).reshape(-1, WINDOW)


def saits(study, seconds):
    torch.manual_seed(0)
    random, holed, tiles = np.random.default_rng(1), series.punch(study), windows(study)
    values = holed[study.hidden.columns]
    standard = np.pad(
        (values - values.mean()) / values.std(), ((0, 1), (0, 0)), constant_values=np.nan
    )
    held_out = (random.random(standard.shape) < 0.03) & ~np.isnan(standard)
    given = np.where(held_out, np.nan, standard)
    model = SAITS(
        WINDOW,
        values.shape[1],
        n_layers=2,
        d_model=128,
        n_heads=4,
        d_k=32,
        d_v=32,
        d_ffn=128,
        dropout=0.1,
        epochs=1,
        device="cpu",
        verbose=False,
    )

    def filled(cells):
        whole = cells.copy()
        whole[tiles] = model.impute({"X": cells[tiles]})
        return whole

    began, best = time.perf_counter(), (np.inf, None)
    model.optimizer.init_optimizer = lambda parameters: None  # it keeps its moments between calls
    while time.perf_counter() - began < seconds:
        # One long series is cut at new places each time.
        starts = random.integers(len(values) - WINDOW, size=(1024, 1))
        model.fit({"X": given[tiles if study.group else starts + np.arange(WINDOW)]})
        if (error := np.abs(filled(given) - standard)[held_out].mean()) < best[0]:
            best = error, {name: each.clone() for name, each in model.model.state_dict().items()}
    model.model.load_state_dict(best[1])
    guess = filled(standard)[:-1] * values.std().to_numpy() + values.mean().to_numpy()
    table = holed.assign(**dict(zip(values.columns, guess.T, strict=True)))
    return series.score(study, [table, table])["mae"], time.perf_counter() - began


print_row("", "mae", "coverage", "roughness", "s", "linear", "SAITS", "its s")
for name in sys.argv[2:] or series.STUDIES:
    study, began = series.prepare(name), time.perf_counter()
    scores = series.report(ours, study)
    took = time.perf_counter() - began
    theirs, their_time = saits(study, LONGER * took)
    own = (scores[each] for each in ("mae", "coverage", "roughness"))
    print_row(name, *own, f"{took:.0f}", scores["linear"], theirs, f"{their_time:.0f}")
