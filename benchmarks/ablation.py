"""What each part of the method is worth: python ablation.py FOLDER

For each of three seeds, one stage one serves five stage twos with equal steps, and no critic is
used. Models are kept in FOLDER and used again. Each figure is the mean over the seeds, ± their
standard deviation.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from protocol import ROWS, mnist, print_row
from pyroimpute.cli import main
from torch import nn

import pyroimpute

STEPS, SEEDS, ITEMS, DRAWS = 700, (0, 1, 2), 1000, 20
VARIANTS = {
    "default": "",
    "none": "--flow none",
    "planar": "--flow planar",
    "iaf": "--flow iaf",
    "paper": "--preset paper",
}
folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)


def trained(name: str, seed: int, *command: str) -> str:
    path = folder / f"{name}-{seed}.safetensors"
    if not path.exists():
        options = ["--steps", str(STEPS), "--seed", str(seed), "--out", str(path)]
        main([*command, *options], standalone_mode=False)
    return str(path)


def digit_reader() -> nn.Module:
    """A small classifier, from one pass over the training set."""
    torch.manual_seed(0)
    reader = nn.Sequential(
        *(nn.Conv2d(1, 16, 4, 2, 1), nn.SiLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.SiLU()),
        *(nn.Flatten(), nn.Linear(32 * 49, 96), nn.SiLU(), nn.Linear(96, 10)),
    )
    images, labels = map(torch.from_numpy, mnist(test=False))
    optimiser, batches = torch.optim.Adam(reader.parameters()), torch.randperm(60_000).split(64)
    for step, chosen in enumerate(batches):
        optimiser.param_groups[0]["lr"] = 5e-3 * (1 - step / len(batches))
        optimiser.zero_grad()
        nn.functional.cross_entropy(reader(images[chosen]), labels[chosen]).backward()
        optimiser.step()
    return reader.requires_grad_(False)


def scores(model: str) -> dict[str, float]:
    imputer = pyroimpute.load(model)
    mixed = pyroimpute.evaluate(imputer, truth, particles=20, candidates=1)["model"]
    drawn = imputer.impute(truth, ROWS >= 10, draws=DRAWS, seed=0, candidates=1)
    confidence, read_as = torch.stack([reader(each) for each in drawn]).softmax(-1).max(-1)
    return {
        "energy": mixed["energy"],
        "nll": mixed["nll"],
        "clear": (confidence >= 0.9).float().mean().item(),
        "classes": np.mean([len(each.unique()) for each in read_as.T]),
        "covered": (read_as == labels).any(0).float().mean().item(),
    }


reader = digit_reader()
truth, labels = (torch.from_numpy(each[:ITEMS]) for each in mnist(test=True))
results = {name: [] for name in VARIANTS}
for seed in SEEDS:
    full = trained("full", seed, "train-full", "--data", "mnist")
    for name, options in VARIANTS.items():
        model = trained(name, seed, "train-partial", "--full", full, *options.split())
        results[name].append(scores(model))
print_row("", *results["default"][0])
for name, runs in results.items():
    columns = np.array([list(run.values()) for run in runs]).T
    print_row(VARIANTS[name] or name, *(f"{c.mean():.3f} ± {c.std(ddof=1):.3f}" for c in columns))
