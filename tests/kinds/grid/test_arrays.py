"""Signals, volumes and tokens."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.io import wavfile

import pyroimpute
from pyroimpute import InputError
from pyroimpute.io import filling
from pyroimpute.kinds.grid.holes import BY_AXES, in_some_channels, mixed_holes
from pyroimpute.randomness import private_generator

NOISE = 30.0


def waves(count, seed):
    """Two sensors far from the unit range. The second is the first, reversed, with noise."""
    random = np.random.default_rng(seed)
    wave = 500 * np.sin(np.arange(32) / 2 + random.uniform(0, 7, (count, 1)))
    return np.stack([1e6 + wave, NOISE * random.normal(size=wave.shape) - wave], 1)


@pytest.fixture(scope="module")
def sensors():
    return pyroimpute.fit(waves(600, 0), steps=300, verbose=False)


def test_a_lost_channel_is_drawn_with_its_own_noise(sensors):
    truth, lost = waves(50, 1), np.array([[False], [True]])
    error = (sensors.best_guess(truth, lost) - truth)[:, 1].std()
    assert error < 1.5 * NOISE
    draws = sensors.impute(truth, lost, draws=10, seed=0)
    assert np.array_equal(draws[3, :, 0], truth[:, 0])
    assert draws[:, :, 1].std(0, ddof=1).mean() == pytest.approx(NOISE, rel=0.2)
    exact = -np.log(NOISE * (2 * np.pi * np.e) ** 0.5)
    assert sensors.log_prob(truth, lost, 20, seed=0).mean() / 32 == pytest.approx(exact, abs=0.4)


def test_a_recording_longer_than_the_window(sensors):
    wave = 500 * np.sin(np.arange(301) / 2)
    truth, gaps = np.stack([1e6 + wave, -wave]), np.arange(301) % 25 > 17
    assert (sensors.best_guess(truth, gaps) - truth)[:, gaps].std() < 100
    assert pyroimpute.evaluate(sensors, truth, gaps, particles=1)["model"]["rmse"] < 0.3


def test_the_command_writes_what_python_draws(run, sensors, monkeypatch):
    sensors.save("model.safetensors")
    x, gaps = waves(5, 2), np.arange(32) % 8 > 5
    np.save("x.npy", np.asfortranarray(np.where(gaps, np.nan, x)))
    words = ("impute", "--array", "x.npy", "--model", "model.safetensors", "--seed", 0)
    assert "25.0% of the values" in run(*words, "--draws", 3)
    assert np.array_equal(np.load("x-imputed.npy"), sensors.impute(x, gaps, draws=3, seed=0))
    monkeypatch.setattr(filling, "CELLS_AT_ONCE", 130)
    np.save("x.npy", same := x[[0] * 5].astype(np.int32))
    np.save("mask.npy", ~gaps)
    assert "--mask" in run(*words, fails=True)
    run(*words, "--mask", "mask.npy", "--invert-mask", "--draws", 2)
    filled = np.load("x-imputed.npy")
    assert (filled.dtype, filled.shape) == (np.int32, (2, 5, 2, 32))
    assert (filled == same)[..., ~gaps].all()
    assert len({item.tobytes() for draw in filled for item in draw}) == 10


def test_tokens_are_labels():
    """Each sequence cycles through five tokens whose numbers say nothing of their order."""
    cycle = np.array([7, 900, -3, 41, 8])
    x = cycle[(np.arange(16) + np.arange(300)[:, None]) % 5]
    imputer = pyroimpute.fit(x, kind="tokens", steps=40, verbose=False)
    missing = np.random.default_rng(0).random(x.shape) < 0.3
    assert (imputer.best_guess(x, missing) == x).mean() > 0.99
    assert set(np.unique(imputer.impute(x[:9], True, seed=0))) == set(cycle)
    assert imputer.impute(np.r_[12345, x[0], x[1]], np.arange(33) == 5)[0] == 12345
    rivals = np.where(np.arange(16) == 4, cycle[:, None], x[0])
    chances = np.exp(imputer.log_prob(rivals, np.arange(16) == 4, seed=0))
    assert chances.sum() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("shape", "dtype", "kind", "wanted"),
    [
        ((9, 1, 40), "f4", None, "signals, of size 40"),
        ((9, 40), "i2", "signal", "signals, of size 40"),
        ((1, 3, 5000), "f8", None, "signals, in windows of 256"),
        ((9, 1, 8, 8), "f4", None, "fields, of size 8 x 8"),
        ((2, 3, 20, 60, 50), "u1", None, "volumes or clips, in windows of 16 x 16 x 16"),
        ((9, 4, 6, 6), "u1", "video", "volumes or clips, of size 4 x 6 x 6, 1 channel"),
    ],
)
def test_what_is_made_of_an_array(plan_for, shape, dtype, kind, wanted):
    x = np.random.default_rng(0).uniform(0, 200, shape).astype(dtype)
    assert wanted in str(plan_for(x, kind=kind).schema)


def test_training_holes_suit_the_kind():
    generator = private_generator(0)
    clips = mixed_holes(200, (16, 8, 8), generator, BY_AXES[3])[:, 0].flatten(2)
    lost_frames = (clips.all(2) == clips.any(2)).all(1) & clips.any((1, 2)) & ~clips.all((1, 2))
    assert lost_frames.float().mean() > 0.4
    series = in_some_channels(mixed_holes(400, (64,), generator, BY_AXES[1]), 3, generator)
    assert (series.all(2).sum(1) == 1).float().mean() > 0.03


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.impute(np.zeros((2, 3, 32))), r"shaped like \(n, 2, 32\)"),
        (lambda m: m.impute(torch.full((1, 2, 32), torch.inf)), r"\(0, 0, 0\) is infinite"),
        (lambda m: m.posterior(np.zeros((1, 2, 99))), "model's own shape"),
        (lambda m: pyroimpute.fit(np.ones((9, 1, 40), int)), 'kind="tokens"'),
        (lambda m: pyroimpute.fit(np.full((9, 40), 0.5), kind="tokens"), "whole numbers"),
        (lambda m: pyroimpute.fit(np.zeros((9, 28, 28, 3), np.uint8)), "channels first"),
        (lambda m: pyroimpute.fit(np.zeros((2, 1, 2, 2, 2, 2))), "further axes"),
        (lambda m: pyroimpute.fit(np.zeros((1, 1, 900)), layout="whole"), "at least two"),
    ],
)
def test_bad_input_names_its_cause(sensors, call, message):
    with pytest.raises(InputError, match=message):
        call(sensors)


def test_a_file_that_is_not_an_array(run):
    Path("x.npy").write_text("1,2,3")
    assert "as a .npy array" in run("train", "--data", "x.npy", fails=True)


def test_quantiles_of_a_long_recording(sensors):
    wave = 500 * np.sin(np.arange(70) / 2)
    truth, gaps = np.stack([1e6 + wave, -wave]).astype(np.int32), np.arange(70) % 25 > 21
    low, high = sensors.quantiles(truth, [0.05, 0.95], gaps, draws=39)
    assert (low.dtype, low.shape) == (truth.dtype, truth.shape)
    assert (low == truth)[:, ~gaps].all()
    assert ((low < truth) & (truth < high))[:, gaps].mean() > 0.7


def test_a_gap_in_a_steady_tone_is_filled_as_by_linear_prediction():
    """The gap is 10 ms at 16 kHz. Linear prediction reaches 40 dB there."""
    tone, gap = np.sin(2 * np.pi * 440 * np.arange(8000) / 16_000)[None], slice(4000, 4160)
    holed = tone.copy()
    holed[:, gap] = np.nan
    filled = pyroimpute.fit(holed[None], steps=30, verbose=False).best_guess(holed)
    assert 10 * np.log10(0.5 / np.square(filled - tone)[:, gap].mean()) > 40


def test_channels_last_is_the_same_model(run):
    x, gaps = waves(60, 0), np.arange(32) % 8 > 5
    first = pyroimpute.fit(x, steps=2, verbose=False)
    pyroimpute.fit(x.mT, channels_last=True, steps=2, verbose=False).save("last.safetensors")
    last = pyroimpute.load("last.safetensors")
    drawn = last.impute(x.mT, gaps, draws=2, seed=0)
    assert np.array_equal(drawn.mT, first.impute(x, gaps, draws=2, seed=0))
    assert np.allclose(last.best_guess(x[0].T, gaps).T, first.best_guess(x[0], gaps))
    assert np.array_equal(last.log_prob(x.mT, gaps, 2), first.log_prob(x, gaps, 2))


def test_a_lone_series_needs_no_axes_and_no_model(run):
    truth = np.random.default_rng(0).normal(size=1500).cumsum()
    gaps = np.arange(1500) % 50 // 5 == 4
    np.save("walk.npy", np.where(gaps, np.nan, truth))
    run("impute", "--array", "walk.npy", "--best-guess", "--steps", 20)
    filled = np.load("walk-imputed.npy")
    line = np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), truth[~gaps])
    assert np.array_equal(filled[~gaps], truth[~gaps])
    # For a random walk the line is the exact mean, and its own error is about 1.1.
    assert (filled[gaps] - line).std() < 0.3


def test_a_wav_file_comes_back_as_one(run):
    time = np.arange(3000)[:, None] / 8000
    sound = (9000 * np.sin(2 * np.pi * np.array([440, 660]) * time)).astype(np.int16)
    np.save("mask.npy", gap := np.arange(3000) // 40 == 30)
    wavfile.write("tone.wav", 8000, sound * ~gap[:, None])
    run("impute", "--array", "tone.wav", "--mask", "mask.npy", "--best-guess", "--steps", 2)
    rate, filled = wavfile.read("tone-imputed.wav")
    assert (rate, filled.dtype) == (8000, np.int16)
    assert np.array_equal(filled[~gap], sound[~gap])
    assert np.abs(filled - sound).max() < 90


@pytest.mark.parametrize("order", [1, 2])
def test_a_walk_or_a_drift_is_filled_about_as_by_a_straight_line(order):
    truth = np.random.default_rng(0).normal(size=3000)
    for _ in range(order):
        truth = truth.cumsum()
    time = np.arange(len(truth))
    missing = time % 41 >= 33
    guess = pyroimpute.fit(truth, missing, steps=10).best_guess(truth, missing)
    line = np.interp(time, time[~missing], truth[~missing])
    assert np.linalg.norm(guess - truth) < 1.05 * np.linalg.norm(line - truth)
