"""The one training loop, for every stage and any kind of data."""

import copy
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import pyro
import torch
from pyro import poutine
from pyro.infer import SVI
from torch import nn

from pyroimpute.errors import TrainingError
from pyroimpute.randomness import seeded
from pyroimpute.stages import CriticStage, FullStage, PartialStage
from pyroimpute.stages.sites import without_param_store
from pyroimpute.training.distributed import ALONE, World
from pyroimpute.training.loader import Loader
from pyroimpute.training.optimiser import Soap
from pyroimpute.training.schedule import Schedule, rate_factor

SNAPSHOT_SECONDS = 30
REPORT_SECONDS = 15
VALIDATIONS = 10
MIN_STEPS_BETWEEN_VALIDATIONS = 50  # unless they may stop training
Stage = FullStage | PartialStage | CriticStage


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    validated_step: int = 0
    validated_share: float = 0.0
    best: dict[str, float] = field(default_factory=dict)  # the kept weights' loss, and its terms
    losses: list[float] = field(default_factory=list)  # of every validation


class Trainer(nn.Module):
    """Trains a stage, and leaves it with the weights that `stopping` kept.

    `state_dict()` and `progress` are all that it takes to go on.
    """

    def __init__(
        self,
        stage: Stage,
        loader: Loader,
        schedule: Schedule,
        *,
        seed: int,
        world: World = ALONE,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__()
        self.optimiser = Soap(stage, weight_decay)
        self.weights = nn.ParameterList(self.optimiser.parameters)
        self.stopping = schedule.stopping
        # An ELBO object differentiates only what is in the param store, which is not used here.
        loss = getattr(stage.loss, "differentiable_loss", stage.loss)
        self.svi = SVI(stage.model, stage.guide, self.optimiser, loss=world.averaged(stage, loss))
        self.world = world
        self.terms = stage.terms
        self.term_weights = stage.term_weights
        self.loader = loader
        self.schedule = schedule
        self.seed = seed
        self.moments = nn.ModuleList(self.optimiser.moments)
        self.best = nn.ParameterList(copy.deepcopy(each.data) for each in self.optimiser.parameters)
        self.device = self.best[0].device
        self.progress = Progress()

    @property
    def share_spent(self) -> float:
        return min(1.0, self.schedule.share_spent(self.progress.step, self.progress.seconds))

    def run(self, report: Callable[[str], None], snapshot: Callable[[], None]) -> None:
        """`snapshot` is called at the start, every half minute and on Ctrl-C."""
        # Nothing here may reach the caller's param store or effect handlers.
        with (
            without_param_store(),
            poutine.block(),
            pyro.validation_enabled(False),
            deferred_interrupt() as interrupted,
        ):
            self._train(report, snapshot, interrupted.is_set)
        for parameter, best in zip(self.optimiser.parameters, self.best, strict=True):
            parameter.data.copy_(best.data)

    def _train(
        self, report: Callable[[str], None], snapshot: Callable[[], None], stop: Callable[[], bool]
    ) -> None:
        progress = self.progress
        losses = []
        began = time.monotonic() - progress.seconds
        snapshot()
        saved = reported = time.monotonic()
        batches = self.loader.batches(progress.step, self.device, self.world)
        while self.share_spent < 1 and not self.stopping.stops(progress.losses):
            self.optimiser.step = step = progress.step + 1
            self.optimiser.rate = self.schedule.learning_rate * rate_factor(step, self.share_spent)
            batch = next(batches)
            with seeded(self.seed, step, self.world.rank, device=self.device):
                losses.append(self._finite(self.svi.step(batch) / len(batch)))
            now = time.monotonic()
            progress.step = step
            progress.seconds, interrupted = self.world.maximum(now - began, stop())
            if self._validation_due():
                report(self._status(losses, self._validate()))
                self.loader.revise(progress.step, self.share_spent)
                losses = []
                reported = now
            elif now - reported > REPORT_SECONDS or step == 1:
                report(self._status(losses, {}))
                losses = []
                reported = now
            if interrupted or now - saved > SNAPSHOT_SECONDS:
                snapshot()
                saved = now
                if interrupted:
                    raise KeyboardInterrupt
        if progress.validated_step < progress.step:  # resumed with a budget already spent
            self._validate()

    def _validation_due(self) -> bool:
        gap = 1 if self.stopping.patience else MIN_STEPS_BETWEEN_VALIDATIONS
        return self.share_spent == 1 or (
            self.share_spent >= self.progress.validated_share + 1 / VALIDATIONS
            and self.progress.step >= self.progress.validated_step + gap
        )

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        with seeded(0, device=self.device):
            parts = [self.terms(batch) for batch in self.loader.validation(self.device)]
        terms = {name: float(torch.cat([each[name] for each in parts]).mean()) for name in parts[0]}
        loss = sum(self.term_weights[name] * term for name, term in terms.items())
        loss = self._finite(*self.world.maximum(loss))
        progress = self.progress
        scores = {"validation": loss, **terms}
        progress.validated_step = progress.step
        progress.validated_share = self.share_spent
        progress.losses.append(loss)
        if self.stopping.keeps(progress.losses):
            progress.best = scores
            for best, parameter in zip(self.best, self.optimiser.parameters, strict=True):
                best.copy_(parameter)
        return scores

    def _finite(self, loss: float) -> float:
        if not (math.isfinite(loss) and math.isfinite(self.optimiser.gradient_norm)):
            raise TrainingError(
                f"The loss became non-finite at step {self.optimiser.step}, so no model was saved. "
                "Train afresh with another seed."
            )
        return loss

    def _status(self, losses: list[float], scores: dict[str, float]) -> str:
        share = self.share_spent
        minutes, seconds = divmod(round(self.progress.seconds * (1 - share) / share), 60)
        figures = {"loss": sum(losses) / len(losses), **scores}
        return f"{share:4.0%}  step {self.progress.step}  {minutes}:{seconds:02} left" + "".join(
            f"  {name} {value:.2f}" for name, value in figures.items()
        )


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C sets the event, and is raised on leaving. A second acts at once."""
    pressed = threading.Event()
    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )

    def note(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    if ours:
        signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed.is_set():
        raise KeyboardInterrupt
