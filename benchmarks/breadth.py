"""Times every feature, through the commands and through Python: python breadth.py [PART ...]

The parts are features, files and step, or if named, scale and log. The data is made up, and
nothing was tuned to it. Fits get fixed step counts, so that the times are of the machinery.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from PIL import Image
from protocol import print_row
from scipy.signal import lfilter
from torch import nn

import pyroimpute
from pyroimpute.analysis import image_plots, table_checks
from pyroimpute.api import Run, fit_model
from pyroimpute.config import DataOptions, FitOptions, TableOptions
from pyroimpute.devices import has_bfloat16
from pyroimpute.io.table_filling import TableFiller, TableRequest
from pyroimpute.io.tables import open_table

STEPS = 30
random = np.random.default_rng(0)


def seconds(job):
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def command(*words):
    """Its seconds, and its peak memory in GB."""
    # From a small parent, because a child starts out with its parent's peak.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    words = [sys.executable, "-c", measure, sys.executable, "-m", "pyroimpute", *map(str, words)]
    began = time.perf_counter()
    printed = subprocess.run(words, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - began, int(printed.split()[-1]) / 1e6


def table(rows):
    """Twenty columns, a tenth of the cells missing: numbers, counts and labels."""
    factors = random.normal(size=(rows, 3)) @ np.random.default_rng(1).normal(size=(3, 20))
    values = factors + random.normal(size=(rows, 20))
    frame = pd.DataFrame(values[:, :14].round(3)).add_prefix("x")
    for k in range(14, 17):
        frame[f"count{k}"] = pd.array(np.abs(3 * values[:, k]).astype(int))
        frame[f"label{k}"] = np.array(["low", "mid", "high"])[
            np.digitize(values[:, k + 3], [-1, 1])
        ]
    return frame.mask(random.random(frame.shape) < 0.1)


def picture(height, width):
    coarse = random.integers(256, size=(height // 8 + 1, width // 8 + 1, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def boxes(height, width):
    """A hundredth of the pixels, in 16-pixel boxes."""
    missing = np.zeros((height, width), bool)
    for top, left in random.integers(
        [height - 16, width - 16], size=(1 + missing.size // 25_600, 2)
    ):
        missing[top : top + 16, left : left + 16] = True
    return missing


def report(name, in_python, *words):
    by_command = [f"{each:.2f}" for each in command(*words)] if words else ["", ""]
    print_row(name, f"{seconds(in_python):.2f}" if in_python else "", *by_command)


def time_data(name, x, missing, data, *given):
    """`data` is the file that holds `x`, and `given` says the same to `impute`."""
    fitted = []
    training = ("train", "--data", data, "--steps", STEPS, "--overwrite")
    report(
        f"{name}: fit, {STEPS} steps",
        lambda: fitted.append(pyroimpute.fit(x, steps=STEPS, verbose=False)),
        *training,
    )
    imputer, impute = fitted[0], ("impute", *given, "--model", "model.safetensors")
    report(f"{name}: one draw", lambda: imputer.impute(x, missing), *impute)
    report(f"{name}: best guess", lambda: imputer.best_guess(x, missing), *impute, "--best-guess")
    return imputer


def features():
    print_row("", "Python, s", "command, s", "command, GB")
    report("--help", None, "--help")
    report("load a model; info", lambda: pyroimpute.load("mnist"), "info", "mnist")
    for rows in (200, 100_000):
        (frame := table(rows)).to_csv("table.csv", index=False)
        imputer = time_data(
            f"table, {rows:,} x 20", frame, None, "table.csv", "--table", "table.csv"
        )
        if rows < 1000:
            time_table_extras(imputer, frame)
    for height, width in ((200, 300), (3000, 4000)):
        Image.fromarray(pixels := picture(height, width)).save("picture.jpg")
        Image.fromarray(missing := boxes(height, width)).save("mask.png")
        x, files = (
            np.moveaxis(pixels, -1, 0)[None],
            ("--image", "picture.jpg", "--mask", "mask.png"),
        )
        time_data(f"picture, {width} x {height}", x, missing, "picture.jpg", *files)
    for length in (5000, 1_000_000):
        x = random.normal(size=(1, 3, length)).cumsum(-1).astype(np.float32)
        np.save("signal.npy", x := np.where(np.arange(length) % 400 < 20, np.nan, x))
        time_data(f"signal, 3 x {length:,}", x, None, "signal.npy", "--array", "signal.npy")
    time_digits()


def time_table_extras(imputer, frame):
    hidden, model = frame.columns == "x0", ("--model", "model.safetensors")
    report("that table: log_prob", lambda: imputer.log_prob(frame, hidden))
    report(
        "that table: evaluate",
        lambda: pyroimpute.evaluate(imputer, frame),
        "evaluate",
        *model,
        "--data",
        "table.csv",
    )

    def plot():
        table_checks.plot_checks(table_checks.table_checks(imputer, frame)).savefig("table.png")

    report(
        "that table: plot, with its refit", plot, "plot", "table", *model, "--table", "table.csv"
    )


def time_digits():
    mnist, x, missing = (
        pyroimpute.load("mnist"),
        np.zeros((1000, 1, 28, 28), np.uint8),
        boxes(28, 28),
    )
    x[..., 6:22, 13:16] = 255
    Path("digits").mkdir()
    for index, digit in enumerate(x):
        Image.fromarray(digit[0]).save(f"digits/{index}.png")
    Image.fromarray(missing).save("mask.png")
    report(
        "1,000 digit files: one draw",
        lambda: mnist.impute(x, missing),
        "impute",
        "--image",
        "digits",
        "--mask",
        "mask.png",
    )
    report("100 digits: log_prob", lambda: mnist.log_prob(x[:100], missing))

    def plot():
        image_plots.plot_draws({"mnist": mnist}, x[:1], missing).savefig("draws.png")

    report(
        "one digit: plot draws",
        plot,
        "plot",
        "draws",
        "--image",
        "digits/0.png",
        "--mask",
        "mask.png",
    )


@mock.patch("pyroimpute.sampling.inference.draw", lambda members, batch, *_: batch.values[None])
def files():
    """All that `impute --table` does but run the networks, beside pandas reading and writing."""
    frame = table(200_000)
    imputer = pyroimpute.fit(frame[:1000], steps=1)
    frame.to_csv("table.csv", index=False)
    frame.to_parquet("table.parquet", index=False)
    by_pandas = {
        "csv": lambda: pd.read_csv("table.csv").to_csv("out.csv", index=False),
        "parquet": lambda: pd.read_parquet("table.parquet").to_parquet("out.parquet", index=False),
    }
    print_row("200,000 x 20", "pyroimpute, s", "pandas, s")
    for form, theirs in by_pandas.items():

        def ours(form=form):
            source = open_table(
                Path(f"table.{form}"), TableOptions(), imputer.schema, sampled=False
            )
            TableFiller(imputer, source, TableRequest(seed=0)).write(
                Path(f"out.{form}"), lambda rows: None
            )

        print_row(form, *(f"{min(seconds(job) for _ in range(3)):.2f}" for job in (ours, theirs)))


def step():
    """A stage-two training step, beside its convolutions run alone, forwards and backwards."""
    print_row("", "step, ms", "its convolutions, ms")
    photograph = np.moveaxis(picture(600, 800), -1, 0)[None]
    for name, data in (("digits", "mnist-sample"), ("colour patches", photograph)):
        plans, calls = [], {}
        run = Run(verbose=False, announce=plans.append)
        model = fit_model(data, None, DataOptions(), FitOptions(steps=60, device="cpu"), run)
        stage = model.partial[0]
        batch_size = plans[0].hyperparameters.schedules["partial"].batch_size
        for module in stage.modules():
            if isinstance(module, nn.Conv2d):
                module.register_forward_pre_hook(
                    lambda own, given, calls=calls: calls.update({own: given[0]})
                )
        stage.terms(plans[0].dataset[torch.arange(batch_size)])
        dtype = torch.bfloat16 if has_bfloat16(torch.device("cpu")) else torch.float32
        calls = {
            own.to(dtype).requires_grad_(): given.to(dtype).requires_grad_()
            for own, given in calls.items()
        }

        def convolutions(calls=calls):
            for own, given in calls.items():
                (output := own._conv_forward(given, own.weight, own.bias)).backward(output.detach())

        record = model.history[1]
        alone = min(seconds(convolutions) for _ in range(10))
        print_row(name, f"{1000 * record.seconds / record.steps:.0f}", f"{1000 * alone:.0f}")


def scale():
    """`impute --table` with default settings: the fit and one draw."""
    print_row("rows of 20 columns", "s", "GB")
    table(100_000).to_csv("part.csv", index=False)
    header, body = Path("part.csv").read_text().split("\n", 1)
    for parts in (10, 100):
        with Path("large.csv").open("w") as file:
            file.writelines([header + "\n", *[body] * parts])
        took, memory = command("impute", "--table", "large.csv")
        print_row(f"{parts * 100_000:,}", f"{took:.0f}", f"{memory:.2f}")


def log():
    """The same for a sensor log: a time, and five related columns with gaps."""
    print_row("rows in time", "s", "GB")
    for rows in (1_000_000, 10_000_000):
        Path("log.csv").unlink(missing_ok=True)
        for start in range(0, rows, part := 500_000):
            minutes = np.arange(start, start + part)
            drifts = lfilter([0.2], [1, -0.98], random.normal(size=(part, 5)), axis=0)
            values = 20 + drifts.cumsum(1) + 3 * np.sin(2 * np.pi * minutes / 1440)[:, None]
            gaps = (random.random((part // 10, 5)) < 0.1).repeat(10, 0)
            times = pd.Index(minutes.astype("M8[m]") + np.timedelta64(10_000, "D"), name="time")
            frame = pd.DataFrame(values.round(2), times).add_prefix("sensor").mask(gaps)
            frame.to_csv("log.csv", mode="a", header=not start)
        took, memory = command("impute", "--table", "log.csv")
        print_row(f"{rows:,}", f"{took:.0f}", f"{memory:.2f}")


with tempfile.TemporaryDirectory() as folder, chdir(folder):
    for part in sys.argv[1:] or ("features", "step", "files"):
        {"features": features, "files": files, "step": step, "scale": scale, "log": log}[part]()
