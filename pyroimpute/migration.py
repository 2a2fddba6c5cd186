"""Model files of earlier formats, as today's settings and weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyroimpute.kinds.table.families import SHAPE_GAIN
from pyroimpute.kinds.table.features import MAX_ONE_HOT, drawing_steps, label_width
from pyroimpute.kinds.table.gaussian import slots_of
from pyroimpute.recipe import lattice_rounds

Weights = dict[str, Tensor]

# What format 1 fixed in its code.
SHAPE_GAIN_1, GUESSED_FEATURES_1 = 0.15, 500
FULL_ENCODER_1 = {".network.1.": ".embed.", ".network.2.": ".blocks.", ".network.3.": ".head."}
# Format 1 measured neither. These are what training finds for photographs.
COLOUR_CORRELATION, PICTURE_FACTORS = 0.8, [0.95, 0.95, 0.95, 0.9, 0.9]
MOST_ROUNDS, LABELS_IN_A_BLOCK = 16, 15


def _from_format_1(weights: Weights, settings: dict[str, Any]) -> Weights:
    schema = settings["schema"]
    if settings["kind"] == "table":
        return _table_from_format_1(weights, settings)
    if schema.get("continuous") or (settings["kind"] == "array" and not schema["tokens"]):
        (channels, *grid), picture = schema["shape"], settings["kind"] == "image"
        correlation = torch.full((channels, channels), COLOUR_CORRELATION * picture).float()
        factors = PICTURE_FACTORS if picture else [1.0] * lattice_rounds(len(grid))
        added = {
            "correlation": correlation.fill_diagonal_(1).repeat(len(factors), 1, 1),
            "factors": torch.tensor(factors).float(),
        }
        stages = {".".join(name.split(".")[:2]) for name in weights}
        return weights | {
            f"{stage}.decoder.{name}": each.clone()
            for stage in stages
            for name, each in added.items()
        }
    return weights


def _table_from_format_1(weights: Weights, settings: dict[str, Any]) -> Weights:
    """Its decoder knew nothing of the cells drawn beside one, so each cell gets a round."""
    columns = settings["schema"]["columns"]
    for scale in filter(None, (column["scale"] for column in columns)):
        scale["low"], scale["high"] = _bounds(scale)
    modelled = [column for column in columns if column["role"] == "modelled"]
    modelled.sort(key=lambda column: len(column["levels"]))
    levels = [len(column["levels"]) for column in modelled]
    widths = [label_width(count) or 1 for count in levels]
    short = sum(count <= MAX_ONE_HOT for count in levels)
    ends = np.cumsum(widths[:short])
    guessed = int((ends <= max(levels.count(0), GUESSED_FEATURES_1)).sum())
    blocks = [0] * guessed + [
        bool(guessed) + place // LABELS_IN_A_BLOCK for place in range(len(levels) - guessed)
    ]
    for stage in filter(None, (settings["full"], settings["partial"])):
        stage["networks"] |= {"blocks": blocks, "chained": False}
    if settings["partial"]:
        settings["partial"]["rounds"] = min(MOST_ROUNDS, len(levels))

    owners = np.repeat(np.arange(len(levels)), widths)
    steps = drawing_steps(levels, [column["missing_share"] for column in modelled], blocks)
    slots = torch.from_numpy(slots_of(owners, blocks, steps))
    migrated: Weights = {}
    before_codes = sum(widths[:short])
    for name, weight in weights.items():
        for old, new in FULL_ENCODER_1.items():
            name = name.replace("encoder" + old, "encoder" + new)
        if name.endswith("encoder.embed.weight"):  # long labels have since gained a short code
            codes = weight.new_zeros(len(weight), sum(widths[short:]))
            weight = torch.cat([weight[:, :before_codes], codes, weight[:, before_codes:]], 1)
        if ".decoder.heads.0." in name and 0 in levels:
            weight = weight.unflatten(0, (levels.count(0), -1)).clone()
            weight[:, 2:] *= SHAPE_GAIN_1 / SHAPE_GAIN
            weight = weight.flatten(0, 1)
        if name.endswith("guess.mean"):
            encoder = name.removesuffix("guess.mean")
            gaussian = _gaussian(weights, encoder + "guess.", slots, settings["full"]["latent_dim"])
            migrated |= {f"{encoder}gaussian.{part}": each for part, each in gaussian.items()}
            migrated[encoder + "gains"] = weight.new_ones(len(levels))
        elif ".guess." not in name:
            migrated[name] = weight
    return migrated


def _bounds(scale: dict[str, Any]) -> tuple[float, float]:
    """Draws stayed between the first and last knots."""
    low, high, step, origin = scale["knots"][0], scale["knots"][-1], scale["step"], scale["origin"]
    if not step:
        return low, high
    steps = math.ceil((low - origin) / step), math.floor((high - origin) / step)
    low, high = (round(origin + each * step, scale["decimals"]) for each in steps)
    return low, high


def _gaussian(weights: Weights, prefix: str, slots: Tensor, latent_dim: int) -> Weights:
    """The first guess, with features that it did not reach, and the latent, independent of it."""
    mean, gain, precision = (weights[prefix + name] for name in ("mean", "gain", "precision"))
    inside, at = slots < len(mean), slots.clamp(max=len(mean))
    padded = torch.block_diag(precision * gain * gain[:, None], gain.new_zeros(1, 1))
    return {
        "mean": torch.cat([mean, mean.new_zeros(1)])[at],
        "loadings": mean.new_zeros(*slots.shape, latent_dim),
        "precision": padded[at[..., None], at[:, None]] + (~inside).diag_embed(),
        "latent_mean": mean.new_zeros(latent_dim),
        "latent_precision": torch.eye(latent_dim).float(),
    }


MIGRATIONS: dict[int, Callable[[Weights, dict[str, Any]], Weights]] = {1: _from_format_1}


def migrated(weights: Weights, settings: dict[str, Any], version: int) -> Weights:
    """The weights for today's networks. `settings` is brought up to date in place."""
    for earlier in range(version, len(MIGRATIONS) + 1):
        weights = MIGRATIONS[earlier](weights, settings)
    return weights
