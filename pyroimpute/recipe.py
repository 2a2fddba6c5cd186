"""The sizes and training settings that a new model gets. Nothing here imports torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from pyroimpute.errors import InputError
from pyroimpute.training.stopping import Stopping

FLOW_LAYERS = ("planar", "iaf")
SIZES = ("small", "large")
KINDS = ("table", "image", "signal", "video", "volume", "array", "tokens")
LAYOUTS = ("whole", "patches")
PRESETS = ("default", "paper")
STAGE_TITLES = {
    "full": "stage one",
    "partial": "stage two",
    "critic": "critic",
    "members": "members",
}
MAX_LATENT_DIM = 128
MAX_MEMBERS = 64
MAX_CANDIDATES = 256


@dataclass(frozen=True)
class GridSize:
    """How large one encoder and its decoder are."""

    channels: int  # at the finest level; `widening` times as many below it
    hidden: int  # width of the dense layers
    encoder_blocks: Sequence[int]  # residual blocks: finest level, each other level, dense
    decoder_blocks: Sequence[int]
    bottom_cells: int = 64  # levels halve the grid until no more than this are left
    widening: int = 2


@dataclass(frozen=True)
class TableSize:
    hidden: int
    encoder_blocks: int
    decoder_blocks: int
    components: int  # Gaussians in each number's mixture
    blocks: Sequence[int] = ()  # each column's, in the Gaussian; none is one block for all
    shared_decoder: bool = True  # one network gives every column's parameters, or a part of them
    chained: bool = True  # each cell is regressed on those drawn before it
    column_hidden: int = 0  # width of each column's own network; 0 is none
    column_context: int = 0  # of the decoder's features, which those networks read
    donors: bool = False  # cells may be copied from like rows of the table being filled
    neighbours: int = 0  # the row's features that each column's network reads


@dataclass(frozen=True)
class FullSettings:
    """All that it takes to build stage one."""

    networks: GridSize | TableSize
    latent_dim: int
    kl_weight: float
    shared: bool = False  # one stage one serves all the members


@dataclass(frozen=True)
class PartialSettings:
    """All that it takes to build stage two and its critic."""

    networks: GridSize | TableSize
    context_dim: int
    flow_depth: int
    flow_hidden: int
    critic_hidden: int = 0  # 0 is no critic
    candidates: int = 1  # that the critic chooses each draw from, unless the user says
    flow: Sequence[str] = FLOW_LAYERS
    preset: str = "default"
    rounds: int = 1  # of drawing; each round's cells count as seen in the next
    mean_latents: int = 64  # that a member's best guess averages over


@dataclass(frozen=True)
class Pace:
    """How one stage is trained."""

    steps: int  # when no budget is given
    batch_size: int
    peak_rate: float
    time_share: float  # of a budget in minutes for all the stages
    stopping: Stopping = field(default_factory=Stopping)


@dataclass(frozen=True)
class Recipe:
    full: FullSettings
    partial: PartialSettings
    paces: dict[str, Pace]
    members: int = 1
    weight_decay: float = 0.03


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


BATCH_CELLS = 1 << 16


def lattice_rounds(axes: int) -> int:
    """In which real values on a grid are drawn, from a coarse lattice to the finest."""
    return 6 if axes == 1 else 5


def grid_recipe(size: str, shape: Sequence[int], tokens: bool) -> Recipe:
    """For real values and tokens. Their detail is drawn in rounds, so the latent can be coarse."""
    axes, cells, large = len(shape) - 1, math.prod(shape[1:]), size == "large"
    wider, longer = (1.5, 6) if large else (1, 1)
    if tokens:
        networks = GridSize(int(96 * wider), 96, (2, 1, 0), (1, 0, 0), 16, widening=1)
        batch_cells, rounds, steps = BATCH_CELLS // 16, 6, 2500
    elif axes == 1:
        channels = int(max(32, 4 * shape[0]) * wider)
        networks = GridSize(channels, 128, (1, 1, 1), (1, 1, 0), 8, widening=1)
        batch_cells, rounds, steps = BATCH_CELLS // 4, lattice_rounds(axes), 2500
    else:
        channels = int(max(32, 2**axes * shape[0]) * wider)
        networks = GridSize(channels, 128, (1, 1, 1), (1, 1, 0))
        batch_cells, rounds, steps = BATCH_CELLS, lattice_rounds(axes), 4000 if axes == 2 else 2500
    batch_size = min(128, max(6, batch_cells // cells))
    coarse = replace(networks, channels=16, encoder_blocks=(0, 0, 1), decoder_blocks=(0, 0, 1))
    return Recipe(
        FullSettings(
            coarse, latent_dim=8, kl_weight=1.0 if tokens else max(8.0, math.prod(shape) / 200)
        ),
        PartialSettings(networks, 64, flow_depth=2, flow_hidden=64, rounds=rounds, mean_latents=4),
        {
            "full": Pace(200 * longer, batch_size, 6e-3, 0.05),
            "partial": Pace(steps * longer, batch_size, 3e-3, 0.95),
        },
    )


LARGE_TABLE = 2500  # rows
MAX_DONOR_COLUMNS = 40
SAMPLED_ROWS, SAMPLED_CELLS = 250_000, 4_000_000


def sampled_rows(rows: int, columns: int) -> int:
    """How many of a table's rows, chosen at random, it is fitted on."""
    return min(rows, SAMPLED_ROWS, SAMPLED_CELLS // max(1, columns))


@dataclass(frozen=True)
class TableSurvey:
    """What a first look at a table found."""

    rows: int
    columns: int
    features: int  # with a label's levels counted apart
    latent_dim: int
    blocks: Sequence[int]
    long_labels: bool  # some have so many levels that only the shared networks tell them all apart
    neighbours: int = 0  # that each column's network reads; 0 if there are too many columns for any
    crowding: float = 0.0  # a usual column's neighbours that matter, over its observed values


def table_recipe(size: str, survey: TableSurvey) -> Recipe:
    """A small table's members are fitted apart. A large one's are short fine-tunes of one fit."""
    large = size == "large"
    networks = TableSize(
        hidden=128 if large else 24,
        encoder_blocks=1,
        decoder_blocks=1,
        components=3,
        blocks=survey.blocks,
    )
    full = replace(networks, hidden=max(32, survey.latent_dim))
    if survey.neighbours:
        networks = replace(
            networks,
            shared_decoder=large or survey.long_labels,  # on few rows it would only overfit
            column_hidden=24 if large or survey.columns > 16 else 32,
            column_context=16 if large else 0,
            donors=not large and survey.columns <= MAX_DONOR_COLUMNS,
            neighbours=survey.neighbours,
        )
    return Recipe(
        FullSettings(full, survey.latent_dim, kl_weight=1.0, shared=True),
        PartialSettings(networks, networks.hidden, flow_depth=2, flow_hidden=16, mean_latents=4),
        {"full": Pace(steps=20, batch_size=256, peak_rate=2e-3, time_share=0.05)}
        | _table_paces(large, survey),
        members=5,
        # Shrinking a relation biases what is estimated from the draws, so only where rows are few.
        weight_decay=min(1.5, (20 * survey.crowding) ** 2 + (220 / survey.rows) ** 4),
    )


def _table_paces(large: bool, survey: TableSurvey) -> dict[str, Pace]:
    rows, columns = survey.rows, survey.columns
    # Validation is noisy, and a weak interaction is learnt late, so only clear harm stops a run.
    stopping = Stopping(tolerance=0.1 + 0.03 * columns, patience=2)
    if large:
        steps, batch_size = min(4000, max(400, rows // 10)), min(384, 150_000 // columns)
        tuning_rate = min(4e-3, 0.2 / rows**0.5)
        return {
            "partial": Pace(steps, batch_size, peak_rate=8e-3, time_share=0.8, stopping=stopping),
            "members": Pace(
                steps=30,
                batch_size=min(256, 30_000 // columns),
                peak_rate=tuning_rate,
                time_share=0.15,
                stopping=Stopping(tolerance=math.inf),
            ),
        }
    if not survey.neighbours:  # the Gaussian does nearly all, and each row is costly
        batch_size = min(32, 80_000 // columns)
        steps = min(300, 10 + 4 * rows // batch_size)
        return {"partial": Pace(steps, batch_size, peak_rate=2e-3, time_share=0.95)}
    steps = min(60 + rows // 2, max(300, rows // 5) if columns <= 32 else 300)
    batch_size = min(100, max(48, 1300 // columns), max(24, 2700 // survey.features))
    return {"partial": Pace(steps, batch_size, peak_rate=1e-2, time_share=0.95, stopping=stopping)}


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
    if not set(layers) <= set(FLOW_LAYERS) or len(layers) > 16:
        raise InputError(f"Unknown flow {flow!r}. Use planar, iaf, planar,iaf or none.")
    return layers
