"""Pictures of what a model has learnt: its latent space, its draws and its posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from torch import Tensor

from pyroimpute.batch import Batch
from pyroimpute.errors import InputError
from pyroimpute.imputer import Imputer
from pyroimpute.io.image_filling import HOLE_COLOUR
from pyroimpute.randomness import private_generator
from pyroimpute.stages.partial import Encoding

PANEL_INCHES = 4.0
DENSITY_TICKS = 200
DENSITY_DRAWS = 20_000


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((PANEL_INCHES * count, PANEL_INCHES + 0.4), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def _show(axes: Axes, images: Tensor, columns: int, title: str) -> None:
    """Images (n, channels, height, width) from 0 to 1, tiled in rows of `columns`."""
    rows = -(-len(images) // columns)
    images = images[:, :3] if images.shape[1] >= 3 else images[:, :1].expand(-1, 3, -1, -1)
    images = torch.cat([images, images.new_ones((rows * columns - len(images), *images.shape[1:]))])
    tiled = images.unflatten(0, (rows, columns)).permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
    axes.imshow(tiled.cpu().clamp(0, 1).numpy(), interpolation="antialiased")
    axes.set_title(title)
    axes.set_axis_off()


def _show_input(axes: Axes, batch: Batch) -> None:
    shown = batch.values[:1, :3] if batch.values.shape[1] >= 3 else batch.values[:1, :1]
    colour = torch.tensor(HOLE_COLOUR).view(3, 1, 1) / 255
    _show(axes, torch.where(batch.seen[:1, :1].cpu(), shown.cpu(), colour), 1, "input")


def _framed(imputer: Imputer, x: Any, missing: Any) -> Batch:
    batch = imputer.as_batch(x, missing)
    if len(batch) != 1:
        raise InputError(f"This plot is of one image, not {len(batch)}.")
    return batch


def _plane(latents: Tensor, labels: Tensor | None) -> Tensor:
    """(latent_dim, 2): the axes along which the latents, or their classes' centres, differ most."""
    if latents.shape[1] < 2:
        raise InputError("A plot of the latent space needs a model with two dimensions or more.")
    if latents.shape[1] == 2:
        return torch.eye(2, device=latents.device)
    if labels is not None and len(labels.unique()) > 2:
        latents = torch.stack([latents[labels == label].mean(0) for label in labels.unique()])
    return torch.linalg.eigh(latents.T.cov()).eigenvectors[:, -2:].flip(1)


@torch.no_grad()
def plot_latent_grids(imputers: Mapping[str, Imputer], side: int = 15) -> Figure:
    """The paper's figure 2: a decoded grid for the first model's stage one, and each stage two.

    The grid is of equal-probability cells of the prior, or for stage two of the flow's base with
    nothing seen. Beyond two dimensions it is a slice: the first two coordinates, the rest at 0.
    """
    figure, (first, *others) = _panels(1 + len(imputers))
    ticks = torch.special.ndtri((torch.arange(side) + 0.5) / side)
    grid = torch.cartesian_prod(ticks.flip(0), ticks).flip(1)
    for axes, (name, imputer) in zip(others, imputers.items(), strict=True):
        stage = imputer.model.members()[0].stage
        noise = (grid @ torch.eye(2, stage.full.latent_dim)).to(imputer.device)
        if axes is others[0]:
            means = stage.likelihood.distribution(stage.full.decoder(noise)).mean
            _show(first, means, side, "stage one: full data")
        blank = noise.new_zeros((1, *imputer.schema.shape))
        encoding = stage.encode(Batch.hiding(blank, blank == 0))
        output = stage.decoder(encoding.push(noise[:, None]), encoding.skips)
        _show(axes, stage.likelihood.distribution(output).mean[:, 0], side, f"stage two: {name}")
    return figure


@torch.no_grad()
def plot_draws(
    imputers: Mapping[str, Imputer],
    x: Any,
    missing: Any = None,
    draws: int = 64,
    seed: int = 0,
    candidates: int | None = None,
) -> Figure:
    """The paper's figure 3: one partial image, and each model's draws for it."""
    figure, (first, *others) = _panels(1 + len(imputers))
    _show_input(first, _framed(next(iter(imputers.values())), x, missing))
    for axes, (name, imputer) in zip(others, imputers.items(), strict=True):
        batch = _framed(imputer, x, missing)
        drawn = imputer.impute(
            batch.values, ~batch.seen, draws=draws, seed=seed, candidates=candidates
        )
        _show(axes, drawn[:, 0], int(np.ceil(draws**0.5)), name)
    return figure


@torch.no_grad()
def plot_posterior(
    imputers: Mapping[str, Imputer], x: Any, missing: Any, data: Any, labels: Any = None
) -> Figure:
    """Each model's posterior for one partial image, over where stage one puts `data`.

    In two dimensions the density is exact. In more it is a histogram of draws, on the plane that
    best spreads the classes. The lines enclose 50%, 90% and 99% of the probability.
    """
    figure, (first, *others) = _panels(1 + len(imputers))
    _show_input(first, _framed(next(iter(imputers.values())), x, missing))
    for axes, (name, imputer) in zip(others, imputers.items(), strict=True):
        stage = imputer.model.members()[0].stage
        items = imputer.as_batch(data)
        latents = torch.cat([stage.full.posterior(some.values).mean for some in items.split(256)])
        classes = None if labels is None else torch.as_tensor(labels, device=imputer.device)
        plane = _plane(latents, classes)
        points = latents @ plane
        reach = 1.1 * float(points.abs().quantile(0.999))
        encoding = stage.encode(_framed(imputer, x, missing))
        _draw_classes(axes, points.cpu().numpy(), labels)
        _draw_density(axes, _density(encoding, plane, reach), reach)
        axes.set(title=name, xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    return figure


def _density(encoding: Encoding, plane: Tensor, reach: float) -> np.ndarray:
    """The probability of each cell of a square grid on the plane, x first."""
    if len(plane) == 2:
        ticks = torch.linspace(-reach, reach, DENSITY_TICKS, device=plane.device)
        log_density = encoding.posterior.log_prob(torch.cartesian_prod(ticks, ticks)[:, None])
        return (log_density.exp().view(len(ticks), -1) * (ticks[1] - ticks[0]) ** 2).cpu().numpy()
    drawn = encoding.draw(DENSITY_DRAWS, private_generator(0, device=plane.device))[:, 0] @ plane
    return np.histogramdd(drawn.cpu().numpy(), 40, [(-reach, reach)] * 2)[0] / DENSITY_DRAWS


def _draw_classes(axes: Axes, points: np.ndarray, labels: Any) -> None:
    if labels is None:
        axes.scatter(points[:, 0], points[:, 1], s=2, color="grey", alpha=0.4, linewidths=0)
        return
    outline = [withStroke(linewidth=3, foreground="white")]
    for index, label in enumerate(np.unique(labels)):
        own = points[np.asarray(labels) == label]
        colour = colormaps["tab10"](index % 10)
        axes.scatter(own[:, 0], own[:, 1], s=3, color=colour, alpha=0.45, linewidths=0)
        x, y = np.median(own, 0)
        axes.text(
            x,
            y,
            str(label),
            color=colour,
            size=14,
            weight="bold",
            ha="center",
            va="center",
            path_effects=outline,
        )


def _draw_density(axes: Axes, mass: np.ndarray, reach: float) -> None:
    densest_first = np.sort(mass, axis=None)[::-1]
    cut = np.searchsorted(densest_first.cumsum(), [0.99, 0.9, 0.5]).clip(max=mass.size - 1)
    levels = np.unique(densest_first[cut])
    ticks = np.linspace(-reach, reach, len(mass))
    shades = [(0, 0, 0, opacity) for opacity in (0.06, 0.22, 0.55)][-len(levels) :]
    axes.contourf(ticks, ticks, mass.T, [*levels, np.inf], colors=shades)
    axes.contour(ticks, ticks, mass.T, levels, colors="black", linewidths=0.6)
