"""Use the imputer's distribution in your own Pyro model.

The top of a digit is seen. A second sensor gives a noisy 4 x 4 thumbnail of the whole digit. The
imputer is the prior, and importance sampling conditions it on the thumbnail.
"""

from pathlib import Path

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from PIL import Image

import pyroimpute

here = Path(__file__).parent
truth = torch.tensor(np.asarray(Image.open(here / "digit.png")) / 255).float()[None, None]
missing = torch.tensor(np.asarray(Image.open(here / "mask.png")) > 0)
completions = pyroimpute.load("mnist").predictive(truth, missing)


def thumbnail(image):
    return image.unflatten(-1, (4, 7)).unflatten(-3, (4, 7)).mean((-1, -3))


def model(reading=None):
    with pyro.plate("images", 1):
        image = pyro.sample("image", completions)
        pyro.sample("sensor", dist.Normal(thumbnail(image), 0.08).to_event(3), obs=reading)


pyro.set_rng_seed(0)
with pyro.poutine.trace() as tracer, pyro.plate("particles", 1000, dim=-2):
    model(reading=thumbnail(truth))
images, sensor = tracer.trace.nodes["image"]["value"], tracer.trace.nodes["sensor"]
weights = sensor["fn"].log_prob(sensor["value"]).softmax(0)

before = (images.mean(0) - truth).square().sum()
after = ((weights[..., None, None, None] * images).sum(0) - truth).square().sum()
print(f"squared error from the pixels alone: {before:.1f}; with the sensor: {after:.1f}")
