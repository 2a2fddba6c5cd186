from pathlib import Path

import numpy as np
import pytest

import pyroimpute
from pyroimpute.analysis import image_plots as plots


def test_the_draws_shown_are_the_imputers(mnist, digits, lower_half):
    x = (digits[:1] / 255).astype(np.float32)
    shown = plots.plot_draws({"mnist": mnist}, x, lower_half, draws=3).axes[1].images[0].get_array()
    drawn = mnist.impute(x, lower_half, draws=3, seed=0)[:, 0, 0]
    assert np.array_equal(shown[..., 0], np.block([[*drawn[:2]], [drawn[2], np.ones((28, 28))]]))


@pytest.mark.parametrize("latent_dim", [2, 3])
def test_the_innermost_contour_holds_half_of_the_posterior(blobs, latent_dim, monkeypatch):
    imputer = pyroimpute.fit(blobs, steps=1, latent_dim=latent_dim, verbose=False)
    full = imputer.model.partial[0].full.encoder.head
    full.weight *= 10  # spreads the data, so that the plot is wide enough for the whole posterior
    monkeypatch.setattr(plots, "_plane", lambda *_: plots.torch.eye(latent_dim, 2))
    axes = plots.plot_posterior({"model": imputer}, blobs[:1], True, blobs).axes[1]
    drawn = imputer.posterior(blobs[:1], True).sample((2000,))[:, 0, :2]
    innermost = axes.collections[-1].get_paths()[-1]
    assert innermost.contains_points(drawn.numpy()).mean() == pytest.approx(0.5, abs=0.12)


def test_the_packaged_model_plots_offline(run, examples):
    digit = ("--image", examples / "digit.png", "--mask", examples / "mask.png")
    run("plot", "latent", *digit, "--out", "posterior.svg")
    assert "<svg" in Path("posterior.svg").read_text()
    run("plot", "latent")
    assert "is an input" in run(
        "plot", "draws", "--image", "latent.png", "--out", "latent.png", fails=True
    )
