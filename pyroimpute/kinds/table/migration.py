"""A table's model files of earlier formats, as today's settings and weights."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyroimpute.config import FullSettings
from pyroimpute.kinds.base import Weights
from pyroimpute.kinds.table.chain import RowStructure
from pyroimpute.kinds.table.column_set import ColumnSet
from pyroimpute.kinds.table.families import SHAPE_GAIN
from pyroimpute.kinds.table.features import MAX_ONE_HOT

# What format 1 fixed in its code.
SHAPE_GAIN_1 = 0.15
GUESSED_FEATURES_1 = 500
FULL_ENCODER_1 = {".network.1.": ".embed.", ".network.2.": ".blocks.", ".network.3.": ".head."}
MOST_ROUNDS = 16
LABELS_IN_A_BLOCK = 15


def settings_from_format_1(settings: dict[str, Any]) -> None:
    """Its decoder knew nothing of the cells drawn beside one, so each cell gets a round."""
    columns = settings["schema"]["columns"]
    for scale in filter(None, (column["scale"] for column in columns)):
        scale["low"], scale["high"] = _bounds(scale)
    levels = sorted(len(column["levels"]) for column in columns if column["role"] == "modelled")
    ends = np.cumsum([count or 1 for count in levels if count <= MAX_ONE_HOT])
    guessed = int((ends <= max(levels.count(0), GUESSED_FEATURES_1)).sum())
    blocks = [0] * guessed + [
        bool(guessed) + place // LABELS_IN_A_BLOCK for place in range(len(levels) - guessed)
    ]
    for stage in filter(None, (settings["full"], settings["partial"])):
        stage["networks"] |= {"blocks": blocks, "chained": False}
    if settings["partial"]:
        settings["partial"]["rounds"] = min(MOST_ROUNDS, len(levels))


def settings_from_format_2(settings: dict[str, Any]) -> None:
    """All columns were of one class."""
    forms = {
        "integer": "number",
        "flag": "number",
        "number": "number",
        "date": "date",
        "duration": "duration",
    }
    for column in settings["schema"]["columns"]:
        column["form"] = "label" if column["levels"] else forms.get(column["type"], "text")
    for record in settings["history"]:
        if record["stage"] == "members":
            record["stage"] = "fine_tune"


def weights_from_format_1(weights: Weights, schema: ColumnSet, settings: FullSettings) -> Weights:
    levels = [len(column.levels) for column in schema.modelled]
    structure = RowStructure(schema, settings.networks.blocks)
    widths = structure.features.widths
    short = sum(count <= MAX_ONE_HOT for count in levels)
    slots = torch.from_numpy(structure.slots)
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
            gaussian = _gaussian(weights, encoder + "guess.", slots, settings.latent_dim)
            migrated |= {f"{encoder}gaussian.{part}": each for part, each in gaussian.items()}
            migrated[encoder + "gains"] = weight.new_ones(len(levels))
        elif ".guess." not in name:
            migrated[name] = weight
    return migrated


def _bounds(scale: dict[str, Any]) -> tuple[float, float]:
    """Draws stayed between the first and last knots."""
    low = scale["knots"][0]
    high = scale["knots"][-1]
    step = scale["step"]
    origin = scale["origin"]
    if not step:
        return low, high
    steps = math.ceil((low - origin) / step), math.floor((high - origin) / step)
    low, high = (round(origin + each * step, scale["decimals"]) for each in steps)
    return low, high


def _gaussian(weights: Weights, prefix: str, slots: Tensor, latent_dim: int) -> Weights:
    """The first guess, with features that it did not reach, and the latent, independent of it."""
    mean, gain, precision = (weights[prefix + name] for name in ("mean", "gain", "precision"))
    inside = slots < len(mean)
    at = slots.clamp(max=len(mean))
    padded = torch.block_diag(precision * gain * gain[:, None], gain.new_zeros(1, 1))
    return {
        "mean": torch.cat([mean, mean.new_zeros(1)])[at],
        "loadings": mean.new_zeros(*slots.shape, latent_dim),
        "precision": padded[at[..., None], at[:, None]] + (~inside).diag_embed(),
        "latent_mean": mean.new_zeros(latent_dim),
        "latent_precision": torch.eye(latent_dim).float(),
    }
