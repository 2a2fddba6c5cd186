"""What a stage's validation losses so far say about going on. Nothing here imports torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

TRIAL_VALIDATIONS, SHORT_RUN = 3, 0.45


@dataclass(frozen=True)
class Stopping:
    """By default, the whole budget is spent and the best weights are kept."""

    tolerance: float = 0.0  # weights within this of the best are as good, and the last are kept
    patience: int | None = None  # validations in a row that may be worse than that
    least_gain: float = -math.inf  # without it early on there is little to learn, only to overfit

    def keeps(self, losses: Sequence[float]) -> bool:
        return losses[-1] <= min(losses) + self.tolerance

    def stops(self, losses: Sequence[float]) -> bool:
        if not (self.patience and losses):
            return False
        return min(losses[-self.patience :]) > min(losses) + self.tolerance

    def share_to_spend(self, losses: Sequence[float]) -> float:
        trial = losses[:TRIAL_VALIDATIONS]
        idle = len(trial) == TRIAL_VALIDATIONS and trial[0] - min(trial) < self.least_gain
        return SHORT_RUN if idle else 1.0
