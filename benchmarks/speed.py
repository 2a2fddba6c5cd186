"""Drawing and start-up times, on a quiet machine: python speed.py MODEL|PEER.py ..."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from protocol import ROWS, contender, mnist, print_row

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
BULK_ITEMS, BULK_DRAWS = 1000, 20


def seconds(jobs: list[Callable[[], object]], repeats: int) -> list[float]:
    """Each job's median. They take turns, so that a busy moment falls on all alike."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(1 + repeats):
        for job, own in zip(jobs, times, strict=True):
            began = time.perf_counter()
            job()
            own.append(time.perf_counter() - began)
    return [statistics.median(own[1:]) for own in times]


holed = np.where(ROWS >= 10, np.float32("nan"), mnist(test=True)[0][:BULK_ITEMS])
contenders = [contender(name) for name in sys.argv[1:]]
print_row("", *sys.argv[1:])
bulk = seconds([partial(draw, holed, BULK_DRAWS) for draw in contenders], 3)
print_row("draws a second", *(f"{BULK_ITEMS * BULK_DRAWS / each:,.0f}" for each in bulk))
single = seconds([partial(draw, holed[:1], 8) for draw in contenders], 50)
print_row("one image, 8 draws, ms", *(f"{1000 * each:.1f}" for each in single))

with tempfile.TemporaryDirectory() as folder:
    command = Path(sys.executable).with_name("pyroimpute")
    files = ["--image", EXAMPLES / "digit.png", "--mask", EXAMPLES / "mask.png"]
    commands = {
        "pyroimpute --help": [command, "--help"],
        'python -c "import pyro"': [sys.executable, "-c", "import pyro"],
        "pyroimpute impute --draws 8": [command, "impute", *files, "--draws", "8"],
    }
    run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
    whole = seconds([partial(run, words) for words in commands.values()], 5)
for name, each in zip(commands, whole, strict=True):
    print_row(name, f"{each:.2f} s")
