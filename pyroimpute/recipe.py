"""The sizes and training settings that a new model gets. Nothing here imports torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from pyroimpute.errors import InputError

FLOW_LAYERS = ("planar", "iaf")
PRESETS = ("default", "paper")
STAGE_TITLES = {"full": "stage one", "partial": "stage two", "critic": "critic"}
MAX_LATENT_DIM = 128
MAX_MEMBERS = 64
MAX_CANDIDATES = 256


@dataclass(frozen=True)
class GridSize:
    """How large one encoder and its decoder are."""

    channels: int  # at the finest level; twice as many below it
    hidden: int  # width of the dense layers
    encoder_blocks: Sequence[int]  # residual blocks: finest level, each other level, dense
    decoder_blocks: Sequence[int]


@dataclass(frozen=True)
class FullSettings:
    """All that it takes to build stage one."""

    networks: GridSize
    latent_dim: int
    kl_weight: float


@dataclass(frozen=True)
class PartialSettings:
    """All that it takes to build stage two and its critic."""

    networks: GridSize
    context_dim: int
    flow_depth: int
    flow_hidden: int
    critic_hidden: int = 0  # 0 is no critic
    candidates: int = 1  # that the critic chooses each draw from, unless the user says
    flow: Sequence[str] = FLOW_LAYERS
    preset: str = "default"


@dataclass(frozen=True)
class Pace:
    """How one stage is trained."""

    steps: int  # when no budget is given
    batch_size: int
    peak_rate: float
    time_share: float  # of a budget in minutes for all the stages


@dataclass(frozen=True)
class Recipe:
    full: FullSettings
    partial: PartialSettings
    paces: dict[str, Pace]


RECIPES = {
    "small": Recipe(
        FullSettings(GridSize(16, 128, (0, 1, 1), (0, 1, 1)), latent_dim=16, kl_weight=0.6),
        PartialSettings(
            GridSize(16, 160, (1, 2, 1), (0, 1, 0)),
            context_dim=96,
            flow_depth=2,
            flow_hidden=96,
            critic_hidden=96,
            candidates=8,
        ),
        {
            "full": Pace(steps=800, batch_size=128, peak_rate=1e-2, time_share=0.22),
            "partial": Pace(steps=1200, batch_size=128, peak_rate=1e-2, time_share=0.64),
            "critic": Pace(steps=700, batch_size=128, peak_rate=1e-2, time_share=0.14),
        },
    ),
    "large": Recipe(
        FullSettings(GridSize(24, 192, (0, 1, 1), (0, 1, 1)), latent_dim=20, kl_weight=0.6),
        PartialSettings(
            GridSize(32, 224, (1, 2, 2), (0, 1, 0)),
            context_dim=128,
            flow_depth=4,
            flow_hidden=128,
            critic_hidden=160,
            candidates=16,
        ),
        {
            "full": Pace(steps=3500, batch_size=128, peak_rate=6e-3, time_share=0.1),
            "partial": Pace(steps=9000, batch_size=160, peak_rate=4e-3, time_share=0.8),
            "critic": Pace(steps=3000, batch_size=128, peak_rate=6e-3, time_share=0.1),
        },
    ),
}


def choose(name: str, value: Any, choices: Sequence[str]) -> str:
    if value not in choices:
        raise InputError(f"{name} must be {' or '.join(choices)}, not {value!r}.")
    return value


def whole_number(name: str, value: Any, most: int | None = None) -> int:
    if not (isinstance(value, Integral) and 1 <= int(value) <= (most or math.inf)):
        limits = f"from 1 to {most}" if most else "above 0"
        raise InputError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)


def flow_layers(flow: str | Sequence[str] | None) -> tuple[str, ...]:
    """The layers in "planar,iaf" or a list of them. "none" and None are no flow."""
    names = flow.split(",") if isinstance(flow, str) else flow or ()
    layers = tuple(name.strip().lower() for name in names)
    if layers == ("none",):
        return ()
    if not set(layers) <= set(FLOW_LAYERS):
        raise InputError(f"Unknown flow {flow!r}. Use planar, iaf, planar,iaf or none.")
    return layers
