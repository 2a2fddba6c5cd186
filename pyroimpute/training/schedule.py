"""How long to train a stage, how fast, and when to stop early."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

WARMUP_STEPS = 30
DECAY_SHARE = 0.8


@dataclass(frozen=True, kw_only=True)
class EarlyStopping:
    """By default, the whole budget is spent and the best weights are kept."""

    tolerance: float = 0.0  # weights within this of the best are as good, and the last are kept
    patience: int | None = None  # validations in a row that may be worse than that

    def keeps(self, losses: Sequence[float]) -> bool:
        return losses[-1] <= min(losses) + self.tolerance

    def stops(self, losses: Sequence[float]) -> bool:
        if not (self.patience and losses):
            return False
        return min(losses[-self.patience :]) > min(losses) + self.tolerance


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Training ends when the first of `steps` and `minutes` is reached."""

    steps: int | None
    minutes: float | None = None
    batch_size: int
    learning_rate: float  # at its peak
    time_share: float = 1.0  # of a budget in minutes for all the stages
    stopping: EarlyStopping = EarlyStopping()

    def share_spent(self, steps: int, seconds: float) -> float:
        return max(steps / (self.steps or math.inf), seconds / 60 / (self.minutes or math.inf))


def rate_factor(step: int, share_spent: float) -> float:
    """The share of the peak learning rate: a short rise, a plateau, then a straight fall to 0."""
    return min(step / WARMUP_STEPS, 1.0, (1 - share_spent) / DECAY_SHARE)
