"""What the latent and its flow are worth: python latent.py tables|signals|photographs [STEPS]

Each row is the mean log probability of held-out holes, in nats an item, with the default flow,
with none, and where it is known the exact figure. Photographs need scikit-image.
"""

import sys

import numpy as np
import torch
from protocol import print_row
from scipy import stats
from sklearn.datasets import load_breast_cancer

import pyroimpute

random = np.random.default_rng(0)
steps = int(sys.argv[2]) if sys.argv[2:] else None


def compare(name, training, fresh, hidden, exact=None, **options):
    fits = [
        pyroimpute.fit(training, flow=flow, steps=steps, verbose=False, **options)
        for flow in ("planar,iaf", "none")
    ]
    scores = [f"{each.log_prob(fresh, hidden, 40).mean():.2f}" for each in fits]
    latent_dim = fits[0].model.full_settings.latent_dim
    print_row(name, latent_dim, *scores, "" if exact is None else f"{exact:.2f}")
    return fits[0]


def gaussian(covariance, count):
    return random.multivariate_normal(np.zeros(len(covariance)), covariance, count)


def exact_log_prob(covariance, rows, hidden):
    seen = stats.multivariate_normal(cov=covariance[~hidden][:, ~hidden]).logpdf(rows[:, ~hidden])
    return (stats.multivariate_normal(cov=covariance).logpdf(rows) - seen).mean()


def without(rows, holes):
    return np.where(holes, np.nan, rows)


def tables():
    covariance = np.eye(14)
    covariance[2:, 2:] = np.kron(np.ones((2, 2)), np.eye(6)) + 0.04 * np.eye(12)
    block, fresh = np.arange(14) > 1, gaussian(covariance, 1000)
    holed = without(gaussian(covariance, 2000), block & (random.random((2000, 1)) < 0.4))
    exact = exact_log_prob(covariance, fresh, block)
    imputer = compare("six traits measured twice", holed, fresh, block, exact)
    given = imputer.decode(imputer.posterior(fresh, block).sample(), fresh, block)
    apart = torch.stack([given.sample()[:, column] for column in range(2, 14)])
    print("  related through the latent alone at", apart.corrcoef().diagonal(6).numpy().round(2))

    covariance = 0.8 ** np.abs(np.arange(20) - np.arange(20)[:, None])
    block, fresh = (np.arange(20) >= 5) & (np.arange(20) < 15), gaussian(covariance, 1000)
    holed = without(gaussian(covariance, 2000), random.random((2000, 20)) < 0.2)
    exact = exact_log_prob(covariance, fresh, block)
    compare("ten of twenty Gaussian cells in a chain", holed, fresh, block, exact)

    rows = np.where(random.random((3000, 1)) < 0.3, 2, -2) + 0.4 * random.normal(size=(3000, 5))
    rows[:, 0], block = random.normal(size=3000), np.arange(5) > 0
    modes = [stats.norm(centre, 0.4).pdf(rows[2000:, 1:]).prod(1) for centre in (2, -2)]
    holed = without(rows[:2000], block & (random.random((2000, 1)) < 0.4))
    compare("two modes", holed, rows[2000:], block, np.log(np.dot([0.3, 0.7], modes)).mean())

    rows, block = random.permutation(load_breast_cancer().data), np.arange(30) >= 10
    holed = without(rows[:450], random.random((450, 30)) < 0.2)
    compare("wdbc, twenty columns", holed, rows[450:], block)


def signals():
    lags = np.abs(np.arange(256) - np.arange(256)[:, None])
    covariance, gap = 0.995**lags, (np.arange(256) >= 100) & (np.arange(256) < 160)
    fresh = gaussian(covariance, 100)
    exact = exact_log_prob(covariance, fresh, gap)
    training = gaussian(covariance, 2000)
    compare("60 steps of a slow random walk", training, fresh, gap, exact, kind="signal")


def photographs():
    from skimage import data

    pictures = data.stereo_motorcycle()[0], data.rocket(), data.immunohistochemistry()
    training = [np.moveaxis(each, -1, 0) for each in pictures]
    cat = np.moveaxis(data.chelsea()[:256, :448], -1, 0)
    fresh = cat.reshape(3, 4, 64, 7, 64).transpose(1, 3, 0, 2, 4).reshape(-1, 3, 64, 64)
    box = np.zeros((64, 64), bool)
    box[24:40, 24:40] = True
    compare("a 16-pixel box in a photograph", training, fresh, box)


print_row("", "latent size", "flow", "none", "exact")
{"tables": tables, "signals": signals, "photographs": photographs}[sys.argv[1]]()
