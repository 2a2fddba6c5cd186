"""From data and options to a trained model: each stage of each member, in turn."""

import hashlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Generator, Tensor

from pyroimpute import recipe
from pyroimpute.devices import choose_device, describe_device
from pyroimpute.errors import InputError
from pyroimpute.holes import mixed_holes
from pyroimpute.model import Model, Record
from pyroimpute.randomness import derived_seed, seeded
from pyroimpute.recipe import RECIPES, STAGE_TITLES, Pace
from pyroimpute.schema.images import ImageSchema
from pyroimpute.schema.pixels import Pixels
from pyroimpute.training.budget import Budget
from pyroimpute.training.loop import Trainer
from pyroimpute.training.resume import ResumeFile
from pyroimpute.training.source import ShuffledItems

STAGES = tuple(STAGE_TITLES)
# Without a budget, a small data set is not passed over more often than this, within reason.
MAX_EPOCHS, MIN_STEPS = 60, 300


@dataclass(frozen=True)
class Run:
    """How to train. Steps are for each stage of each member; minutes are for them all."""

    budget: Budget
    size: str
    seed: int
    device: str | torch.device
    verbose: bool = True
    data_name: str | None = None
    command: str | None = None
    resume_file: ResumeFile | None = None

    def __post_init__(self) -> None:
        recipe.choose("size", self.size, list(RECIPES))


def new_model(pixels: Pixels, run: Run, latent_dim: int | None, members: int) -> Model:
    """An untrained stage one for these images."""
    schema, settings = ImageSchema.describing(pixels), RECIPES[run.size].full
    if latent_dim is not None:
        latent_dim = recipe.whole_number("latent_dim", latent_dim, recipe.MAX_LATENT_DIM)
        settings = replace(settings, latent_dim=latent_dim)
    if schema.binary:
        settings = replace(settings, kl_weight=1.0)  # a true likelihood needs no reweighting
    with seeded(run.seed, STAGES.index("full")):
        return Model(schema, settings, recipe.whole_number("members", members, recipe.MAX_MEMBERS))


def add_stage_two(model: Model, run: Run, flow: str | Sequence[str] | None, preset: str) -> None:
    preset = recipe.choose("preset", preset, recipe.PRESETS)
    settings = replace(RECIPES[run.size].partial, flow=recipe.flow_layers(flow), preset=preset)
    if preset == "paper" or not settings.flow:  # the paper's model, and its baseline
        settings = replace(settings, critic_hidden=0, candidates=1)
    with seeded(run.seed, STAGES.index("partial")):
        model.add_stage_two(settings)


def train(model: Model, pixels: Pixels, run: Run) -> None:
    """Train and freeze every stage that the model's history does not list yet."""
    if pixels.values.shape[1:] != model.schema.shape:
        raise InputError(
            f"Stage one was trained on {model.schema}, but this data has items of shape "
            f"{tuple(pixels.values.shape[1:])}."
        )
    paces = RECIPES[run.size].paces
    shares = sum(paces[name].time_share for name, _ in _untrained(model))
    if run.resume_file:
        run.resume_file.restore_model(model, _fingerprint(model, pixels))
    model.to(choose_device(run.device), torch.float32)
    with torch.enable_grad():
        for name, member in _untrained(model):
            budget = _budget_for(paces[name], run.budget, shares, len(pixels))
            _train_stage(model, name, member, pixels, paces[name], budget, run)


def _untrained(model: Model) -> list[tuple[str, int]]:
    done = {(record.stage, record.member) for record in model.history}
    stages = [(name, member) for name in STAGES for member in range(len(getattr(model, name)))]
    return [stage for stage in stages if stage not in done]


def _budget_for(pace: Pace, whole: Budget, shares: float, items: int) -> Budget:
    if whole.minutes:
        return Budget(whole.steps, whole.minutes * pace.time_share / shares)
    enough = max(MIN_STEPS, MAX_EPOCHS * items // pace.batch_size)
    return Budget(whole.steps or min(pace.steps, enough))


def _train_stage(
    model: Model, name: str, member: int, pixels: Pixels, pace: Pace, budget: Budget, run: Run
) -> None:
    def holes(count: int, generator: Generator) -> Tensor:
        return mixed_holes(count, model.schema.shape[1:], generator)

    def report(status: str) -> None:
        which = f", member {member + 1}" if len(model.full) > 1 else ""
        if run.verbose:
            print(f"{STAGE_TITLES[name]}{which} {status}", file=sys.stderr, flush=True)

    stage = getattr(model, name)[member].requires_grad_(True).train()
    seed = derived_seed(run.seed, STAGES.index(name), member)
    source = ShuffledItems(pixels, pace.batch_size, seed, None if name == "full" else holes)
    trainer = Trainer(stage, source, budget, pace.peak_rate, seed)
    if run.resume_file:
        run.resume_file.restore_trainer(trainer)
    trainer.run(report, partial(run.resume_file.save, model, trainer) if run.resume_file else _skip)
    # Rounding costs no quality, and lets the file hold these very weights at half the size.
    stage.requires_grad_(False).eval().half().float()
    model.history.append(
        Record(
            stage=name,
            member=member,
            data=run.data_name,
            items=len(pixels),
            size=run.size,
            seed=int(run.seed),
            steps=trainer.progress.step,
            seconds=round(trainer.progress.seconds, 1),
            hardware=describe_device(trainer.device),
            validation={term: round(value, 3) for term, value in trainer.progress.best.items()},
            command=run.command,
        )
    )


def _skip() -> None:
    """The snapshot of a run that has no resume file."""


def _fingerprint(model: Model, pixels: Pixels) -> str:
    """Stands for what a resumed run must find as it was: the data, and a finished stage one."""
    digest = hashlib.sha256()
    stage_one = list(model.full.parameters()) if model.history else []
    for tensor in (pixels.values, pixels.missing, *stage_one):
        digest.update(tensor.detach().contiguous().numpy().data)
    return digest.hexdigest()
