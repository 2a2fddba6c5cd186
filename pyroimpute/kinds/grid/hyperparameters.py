"""The sizes and schedules that a new model of a grid gets."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pyroimpute.config import FullSettings, PartialSettings
from pyroimpute.kinds.base import Hyperparameters
from pyroimpute.kinds.grid.continuous import lattice_rounds
from pyroimpute.kinds.grid.networks import GridSize
from pyroimpute.training.schedule import Schedule

BATCH_CELLS = 1 << 16
WIDENING = {"small": 1, "large": 1.5}
FIGURE_HYPERPARAMETERS = {
    "small": Hyperparameters(
        full=FullSettings(
            networks=GridSize(
                channels=16, hidden=128, encoder_blocks=(0, 1, 1), decoder_blocks=(0, 1, 1)
            ),
            latent_dim=16,
            kl_weight=0.6,
        ),
        partial=PartialSettings(
            networks=GridSize(
                channels=16, hidden=160, encoder_blocks=(1, 2, 1), decoder_blocks=(0, 1, 0)
            ),
            context_dim=96,
            flow_depth=2,
            flow_hidden=96,
            critic_hidden=96,
            candidates=8,
            mean_latents=128,
        ),
        schedules={
            "full": Schedule(steps=800, batch_size=128, learning_rate=1e-2, time_share=0.22),
            "partial": Schedule(steps=1200, batch_size=128, learning_rate=1e-2, time_share=0.64),
            "critic": Schedule(steps=700, batch_size=128, learning_rate=1e-2, time_share=0.14),
        },
    ),
    "large": Hyperparameters(
        full=FullSettings(
            networks=GridSize(
                channels=24, hidden=192, encoder_blocks=(0, 1, 1), decoder_blocks=(0, 1, 1)
            ),
            latent_dim=20,
            kl_weight=0.6,
        ),
        partial=PartialSettings(
            networks=GridSize(
                channels=32, hidden=224, encoder_blocks=(1, 2, 2), decoder_blocks=(0, 1, 0)
            ),
            context_dim=128,
            flow_depth=4,
            flow_hidden=128,
            critic_hidden=160,
            candidates=16,
            mean_latents=128,
        ),
        schedules={
            "full": Schedule(steps=3500, batch_size=128, learning_rate=6e-3, time_share=0.1),
            "partial": Schedule(steps=9000, batch_size=160, learning_rate=4e-3, time_share=0.8),
            "critic": Schedule(steps=3000, batch_size=128, learning_rate=6e-3, time_share=0.1),
        },
    ),
}


def real_hyperparameters(size: str, shape: Sequence[int]) -> Hyperparameters:
    axes = len(shape) - 1
    channels = int(max(32, max(4, 2**axes) * shape[0]) * WIDENING[size])
    networks = GridSize(
        channels=channels, hidden=128, encoder_blocks=(1, 1, 1), decoder_blocks=(1, 1, 0)
    )
    if axes == 1:
        networks = replace(networks, bottom_cells=8, widening=1)
    if axes == 2 and size == "large":  # edges are continued at the coarse levels, which cost least
        narrow = max(32, 4 * shape[0])
        networks = replace(
            networks, channels=narrow, encoder_blocks=(1, 2, 1), decoder_blocks=(1, 2, 0)
        )
    return _in_rounds(
        size,
        shape,
        networks=networks,
        kl_weight=max(8.0, math.prod(shape) / 200),
        rounds=lattice_rounds(axes),
        steps=4000 if axes == 2 else 2500,
        batch_cells=BATCH_CELLS // 4 if axes == 1 else BATCH_CELLS * (1 + (size == "large")),
    )


def token_hyperparameters(size: str, shape: Sequence[int]) -> Hyperparameters:
    networks = GridSize(
        channels=int(96 * WIDENING[size]),
        hidden=96,
        encoder_blocks=(2, 1, 0),
        decoder_blocks=(1, 0, 0),
        bottom_cells=16,
        widening=1,
    )
    return _in_rounds(
        size,
        shape,
        networks=networks,
        kl_weight=1.0,
        rounds=6,
        steps=2500,
        batch_cells=BATCH_CELLS // 16,
    )


def _in_rounds(
    size: str,
    shape: Sequence[int],
    *,
    networks: GridSize,
    kl_weight: float,
    rounds: int,
    steps: int,
    batch_cells: int,
) -> Hyperparameters:
    """Detail is drawn in rounds, so the latent can be coarse."""
    longer = 6 if size == "large" else 1
    batch_size = min(128, max(6, batch_cells // math.prod(shape[1:])))
    coarse = replace(networks, channels=16, encoder_blocks=(0, 0, 1), decoder_blocks=(0, 0, 1))
    return Hyperparameters(
        full=FullSettings(networks=coarse, latent_dim=8, kl_weight=kl_weight),
        partial=PartialSettings(
            networks=networks,
            context_dim=64,
            flow_depth=2,
            flow_hidden=64,
            rounds=rounds,
            mean_latents=1 if size == "large" and len(shape) == 3 else 4,
        ),
        schedules={
            "full": Schedule(
                steps=200 * longer, batch_size=batch_size, learning_rate=6e-3, time_share=0.05
            ),
            "partial": Schedule(
                steps=steps * longer, batch_size=batch_size, learning_rate=3e-3, time_share=0.95
            ),
        },
    )
