"""From a course and options to a trained model: each of its lessons, in turn."""

import hashlib
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from pyroimpute import recipe
from pyroimpute.courses.base import Course, Lesson
from pyroimpute.devices import choose_device, describe_device
from pyroimpute.model import Model, Record
from pyroimpute.randomness import derived_seed, seeded
from pyroimpute.recipe import STAGE_TITLES
from pyroimpute.training.budget import Budget
from pyroimpute.training.loop import Trainer
from pyroimpute.training.resume import ResumeFile
from pyroimpute.training.team import ALONE, Team

STAGES = tuple(STAGE_TITLES)
QUIET_SECONDS = 15
_ONE_AT_A_TIME = threading.Lock()  # Pyro's handlers and torch's random state belong to the process


@dataclass(frozen=True)
class Run:
    """How to train. Steps are for each stage of each member; minutes are for them all."""

    budget: Budget
    seed: int
    device: str | torch.device
    verbose: bool | None = True  # None is quiet unless training proves slow
    data_name: str | None = None
    command: str | None = None
    resume_file: ResumeFile | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    team: Team = ALONE
    began: float = field(default_factory=time.monotonic)


def fitted(
    course: Course,
    run: Run,
    latent_dim: int | None = None,
    members: int | None = None,
    flow: str | Sequence[str] | None = recipe.FLOW_LAYERS,
    preset: str = "default",
) -> Model:
    """Both stages, from scratch."""
    with _ONE_AT_A_TIME:
        model = new_model(course, run, latent_dim, members)
        add_stage_two(model, course, run, flow, preset)
        train(model, course, run)
    return model


def new_model(course: Course, run: Run, latent_dim: int | None, members: int | None) -> Model:
    """An untrained stage one for this data."""
    settings, members = course.recipe.full, course.recipe.members if members is None else members
    if latent_dim is not None:
        latent_dim = recipe.whole_number("latent_dim", latent_dim, recipe.MAX_LATENT_DIM)
        settings = replace(settings, latent_dim=latent_dim)
    members = recipe.whole_number("members", members, recipe.MAX_MEMBERS)
    with seeded(run.seed, STAGES.index("full")):
        return Model(course.schema, settings, members)


def add_stage_two(
    model: Model, course: Course, run: Run, flow: str | Sequence[str] | None, preset: str
) -> None:
    preset = recipe.choose("preset", preset, recipe.PRESETS)
    settings = replace(course.recipe.partial, flow=recipe.flow_layers(flow), preset=preset)
    if preset == "paper" or not settings.flow:  # the paper's model, and its baseline
        settings = replace(settings, critic_hidden=0, candidates=1)
    with seeded(run.seed, STAGES.index("partial")):
        model.add_stage_two(settings)


def train(model: Model, course: Course, run: Run) -> None:
    """Train and freeze every stage that the model's history does not list yet."""
    paces = course.recipe.paces
    shares = sum(paces[lesson.stage].time_share for lesson in _untaught(model, course))
    if run.resume_file:
        run.resume_file.restore_model(model, _fingerprint(model, course))
    for weight in model.state_dict(keep_vars=True).values():  # whatever torch's default dtype
        weight.data = weight.data.float() if weight.is_floating_point() else weight.data
    model.to(choose_device(run.device)).requires_grad_(False).eval()
    for lesson in _untaught(model, course):
        pace, (steps, minutes) = paces[lesson.stage], (run.budget.steps, run.budget.minutes)
        if minutes:
            budget = Budget(steps, minutes * pace.time_share / shares)
        else:
            budget = Budget(steps or pace.steps)
        _teach(model, course, lesson, budget, run)


def _untaught(model: Model, course: Course) -> list[Lesson]:
    done = {(record.stage, record.member) for record in model.history}
    return [each for each in course.lessons(model) if (each.stage, each.member) not in done]


def _teach(model: Model, course: Course, lesson: Lesson, budget: Budget, run: Run) -> None:
    def report(status: str) -> None:
        alone = lesson.member is None or model.members == 1
        which = "" if alone else f", member {(lesson.member or 0) + 1}"
        if time.monotonic() - run.began > QUIET_SECONDS if run.verbose is None else run.verbose:
            print(f"{STAGE_TITLES[lesson.stage]}{which} {status}", file=sys.stderr, flush=True)

    pace, resume_file = course.recipe.paces[lesson.stage], run.resume_file
    seed = derived_seed(run.seed, STAGES.index(lesson.stage), lesson.member or 0)
    with lesson.open(seed) as (stage, source), torch.enable_grad():
        stage.requires_grad_(True).train()
        trainer = Trainer(
            stage,
            source,
            budget,
            pace.peak_rate,
            seed,
            pace.stopping,
            run.team,
            course.recipe.weight_decay,
        )
        if resume_file:
            resume_file.restore_trainer(trainer)
        trainer.run(
            report,
            partial(resume_file.save, model, trainer) if resume_file and run.team.leads else _skip,
        )
        # Rounding costs no quality, and lets the file hold these very weights at half the size.
        for parameter in stage.parameters():
            parameter.data.copy_(parameter.data.half())
    model.requires_grad_(False).eval()
    model.history.append(
        Record(
            stage=lesson.stage,
            member=lesson.member,
            data=run.data_name,
            items=len(course),
            size=course.size,
            seed=int(run.seed),
            steps=trainer.progress.step,
            seconds=round(trainer.progress.seconds, 1),
            hardware=describe_device(trainer.device),
            validation={term: round(value, 3) for term, value in trainer.progress.best.items()},
            command=run.command,
            reading=run.reading,
        )
    )


def _skip() -> None:
    """The snapshot of a run that has no resume file."""


def _fingerprint(model: Model, course: Course) -> str:
    """Stands for what a resumed run must find as it was: the data, and a finished stage one."""
    digest = hashlib.sha256()
    stage_one = list(model.full.parameters()) if model.history else []
    for tensor in (*course.contents(), *stage_one):
        digest.update(tensor.detach().contiguous().numpy().data)
    return digest.hexdigest()
