"""What a stage's validation losses so far say about going on. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Stopping:
    """By default, the whole budget is spent and the best weights are kept."""

    tolerance: float = 0.0  # weights within this of the best are as good, and the last are kept
    patience: int | None = None  # validations in a row that may be worse than that

    def keeps(self, losses: Sequence[float]) -> bool:
        return losses[-1] <= min(losses) + self.tolerance

    def stops(self, losses: Sequence[float]) -> bool:
        if not (self.patience and losses):
            return False
        return min(losses[-self.patience :]) > min(losses) + self.tolerance
