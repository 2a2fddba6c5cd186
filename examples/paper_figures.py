"""Make the paper's figures: python paper_figures.py [STEPS]

Trains a two-dimensional latent space on the packaged digits, then a stage two without a flow and
one with. Draws are the flow's own, as in the paper, with no critic.
The models and pictures go to the current folder; models already there are used again.
"""

import shlex
import sys
from pathlib import Path

from pyroimpute.cli import main

here = Path(__file__).parent
steps = int(sys.argv[1]) if len(sys.argv) > 1 else 700


def pyroimpute(command):
    main(shlex.split(command), standalone_mode=False)


for name, command in {
    "full": "train-full --latent-dim 2",
    "no-flow": "train-partial --flow none",
    "flow": "train-partial",
}.items():
    if not Path(f"{name}.safetensors").exists():
        pyroimpute(f"{command} --steps {steps} --out {name}.safetensors")

models = "--model no-flow.safetensors --model flow.safetensors"
digit = shlex.join(["--image", str(here / "digit.png"), "--mask", str(here / "mask.png")])
pyroimpute(f"plot latent {models} --out latent-grids.png")
pyroimpute(f"plot draws {models} {digit} --candidates 1 --out draws.png")
pyroimpute(f"plot latent {models} {digit} --out posterior.png")
