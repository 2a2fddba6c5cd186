"""The largest sizes that a model file may ask for. They are checked before anything is built."""

import math
from collections.abc import Iterator
from typing import Any

from pyroimpute.recipe import MAX_CANDIDATES, MAX_LATENT_DIM, MAX_MEMBERS

WIDTH = (1, 4096)
RANGES = {
    "members": (1, MAX_MEMBERS),
    "latent_dim": (1, MAX_LATENT_DIM),
    "candidates": (1, MAX_CANDIDATES),
    "shape": (1, 1 << 16),
    "encoder_blocks": (0, 8),
    "decoder_blocks": (0, 8),
    "flow_depth": (1, 16),
    "components": (2, 16),
    "widening": (1, 4),
    "rounds": (1, 16),
    "mean_latents": (1, 1024),
    "critic_hidden": (0, WIDTH[1]),
    "blocks": (0, 5000),
    **dict.fromkeys(("column_hidden", "column_context", "neighbours"), (0, 256)),
    **dict.fromkeys(("channels", "hidden", "context_dim", "flow_hidden", "bottom_cells"), WIDTH),
}
LENGTHS = {
    "shape": 4,
    "flow": 16,
    "columns": 100_000,
    "blocks": 5000,
    "levels": 1000,
    "counts": 1000,
    "knots": 1000,
}
MAX_ITEM_CELLS = 1 << 21


def absurd_sizes(settings: Any) -> Iterator[str]:
    """A description of each setting that is out of range."""
    for name, value in settings.items() if isinstance(settings, dict) else ():
        entries = value if isinstance(value, list) else [value]
        if len(entries) > LENGTHS.get(name, len(entries)):
            yield f"{len(entries):,} entries in {name}"
        elif name in RANGES:
            low, high = RANGES[name]
            if not all(type(each) is int and low <= each <= high for each in entries) or (
                name == "shape" and math.prod(entries) > MAX_ITEM_CELLS
            ):
                yield f"{name} = {str(value)[:40]}"
        elif name != "history":
            for entry in entries:
                yield from absurd_sizes(entry)
