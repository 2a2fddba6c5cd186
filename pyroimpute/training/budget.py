"""How long to train, and the learning rate that fits that length."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

from pyroimpute.errors import InputError

WARMUP_STEPS = 30
DECAY_SHARE = 0.8


@dataclass(frozen=True)
class Budget:
    """Training ends when the first of the limits given is reached."""

    steps: int | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        if self.steps is not None and not (isinstance(self.steps, Integral) and self.steps > 0):
            raise InputError(f"steps must be a whole number above 0, not {self.steps!r}.")
        if self.minutes is not None and not (
            isinstance(self.minutes, Real) and 0 < self.minutes < math.inf
        ):
            raise InputError(f"minutes must be a number above 0, not {self.minutes!r}.")

    def share_spent(self, steps: int, seconds: float) -> float:
        return max(steps / (self.steps or math.inf), seconds / 60 / (self.minutes or math.inf))


def rate_factor(step: int, share_spent: float) -> float:
    """The share of the peak learning rate: a short rise, a plateau, then a straight fall to 0."""
    return min(step / WARMUP_STEPS, 1.0, (1 - share_spent) / DECAY_SHARE)
