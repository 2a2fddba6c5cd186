"""The sizes and schedules that a new model of a table gets."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

from msgspec import Meta

from pyroimpute.config import Depth, FullSettings, PartialSettings, Width
from pyroimpute.kinds.base import Hyperparameters
from pyroimpute.training.schedule import EarlyStopping, Schedule

Few = Annotated[int, Meta(ge=0, le=256)]
LARGE_TABLE = 2500  # rows
MAX_DONOR_COLUMNS = 40
SAMPLED_ROWS = 250_000
SAMPLED_CELLS = 4_000_000


@dataclass(frozen=True, kw_only=True)
class TableSize:
    hidden: Width
    encoder_blocks: Depth
    decoder_blocks: Depth
    components: Annotated[int, Meta(ge=2, le=16)]  # Gaussians in each number's mixture
    # Each column's block in the Gaussian. None is one block for all.
    blocks: tuple[Annotated[int, Meta(ge=0, le=5000)], ...] = ()
    shared_decoder: bool = True  # one network gives every column's parameters, or a part of them
    chained: bool = True  # each cell is regressed on those drawn before it
    column_hidden: Few = 0  # width of each column's own network; 0 is none
    column_context: Few = 0  # of the decoder's features, which those networks read
    donors: bool = False  # cells may be copied from like rows of the table being filled
    neighbours: Few = 0  # the row's features that each column's network reads


def sampled_rows(rows: int, columns: int) -> int:
    """How many of a table's rows, chosen at random, it is fitted on."""
    return min(rows, SAMPLED_ROWS, SAMPLED_CELLS // max(1, columns))


@dataclass(frozen=True, kw_only=True)
class TableSurvey:
    """What a first look at a table found."""

    rows: int
    columns: int
    features: int  # with a label's levels counted apart
    latent_dim: int
    blocks: tuple[int, ...]
    long_labels: bool  # some have so many levels that only the shared networks tell them all apart
    neighbours: int = 0  # that each column's network reads; 0 if there are too many columns for any
    crowding: float = 0.0  # a usual column's neighbours that matter, over its observed values


def table_hyperparameters(size: str, survey: TableSurvey) -> Hyperparameters:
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
    return Hyperparameters(
        full=FullSettings(networks=full, latent_dim=survey.latent_dim, kl_weight=1.0, shared=True),
        partial=PartialSettings(
            networks=networks,
            context_dim=networks.hidden,
            flow_depth=2,
            flow_hidden=16,
            mean_latents=4,
        ),
        schedules={"full": Schedule(steps=20, batch_size=256, learning_rate=2e-3, time_share=0.05)}
        | _schedules(large, survey),
        ensemble_size=5,
        # Shrinking a relation biases what is estimated from the draws, so only where rows are few.
        weight_decay=min(1.5, (20 * survey.crowding) ** 2 + (220 / survey.rows) ** 4),
    )


def _schedules(large: bool, survey: TableSurvey) -> dict[str, Schedule]:
    rows = survey.rows
    columns = survey.columns
    # Validation is noisy, and a weak interaction is learnt late, so only clear harm stops a run.
    stopping = EarlyStopping(tolerance=0.1 + 0.03 * columns, patience=2)
    if large:
        steps = min(4000, max(400, rows // 10))
        batch_size = min(384, 150_000 // columns)
        tuning_rate = min(4e-3, 0.2 / rows**0.5)
        return {
            "partial": Schedule(
                steps=steps,
                batch_size=batch_size,
                learning_rate=8e-3,
                time_share=0.8,
                stopping=stopping,
            ),
            "fine_tune": Schedule(
                steps=30,
                batch_size=min(256, 30_000 // columns),
                learning_rate=tuning_rate,
                time_share=0.15,
                stopping=EarlyStopping(tolerance=math.inf),
            ),
        }
    if not survey.neighbours:  # the Gaussian does nearly all, and each row is costly
        batch_size = min(32, 80_000 // columns)
        steps = min(300, 10 + 4 * rows // batch_size)
        return {
            "partial": Schedule(
                steps=steps, batch_size=batch_size, learning_rate=2e-3, time_share=0.95
            )
        }
    steps = min(60 + rows // 2, max(300, rows // 5) if columns <= 32 else 300)
    batch_size = min(100, max(48, 1300 // columns), max(24, 2700 // survey.features))
    return {
        "partial": Schedule(
            steps=steps,
            batch_size=batch_size,
            learning_rate=1e-2,
            time_share=0.95,
            stopping=stopping,
        )
    }
