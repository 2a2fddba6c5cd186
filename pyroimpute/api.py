"""`fit` and `load`. Every fit, from Python or a command, is assembled in `fit_model`."""

import hashlib
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import torch

from pyroimpute.checkpoint import ResumeFile, load_model
from pyroimpute.config import (
    FLOW_LAYERS,
    STAGE_TITLES,
    Bounds,
    DataOptions,
    FitOptions,
    TableOptions,
    flow_layers,
)
from pyroimpute.devices import choose_device, describe_device, own_arithmetic
from pyroimpute.errors import ModelFileError, printable
from pyroimpute.imputer import Imputer
from pyroimpute.io.datasets import lasting_name, open_data
from pyroimpute.kinds import kind_named, kind_of
from pyroimpute.kinds.base import Phase, Schema, TrainingPlan
from pyroimpute.kinds.model import Model, Record
from pyroimpute.randomness import derived_seed, seeded
from pyroimpute.training.distributed import ALONE, World
from pyroimpute.training.loop import Trainer
from pyroimpute.training.schedule import Schedule

STAGES = tuple(STAGE_TITLES)
QUIET_SECONDS = 15
_ONE_AT_A_TIME = threading.Lock()  # Pyro's handlers and torch's random state belong to the process


def load(model: str | PathLike[str], device: str | torch.device = "cpu") -> Imputer:
    """The imputer in a model file, or a packaged one: "photo" or "mnist"."""
    loaded = load_model(model)
    if not loaded.partial:
        raise ModelFileError(
            f"{model} holds stage one only, which cannot impute. Finish it with: "
            f"pyroimpute train-partial --full {model}"
        )
    return Imputer(loaded.to(choose_device(device)))


def fit(
    data: Any,
    missing: Any = None,
    *,
    kind: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    size: str | None = None,
    layout: str | None = None,
    channels_last: bool = False,
    latent_dim: int | None = None,
    flow: str | Sequence[str] | None = "planar,iaf",
    preset: str = "default",
    members: int | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    verbose: bool | None = None,
    categorical: Iterable[Hashable] = (),
    numeric: Iterable[Hashable] = (),
    ignore: Iterable[Hashable] = (),
    bounds: Mapping[Any, Bounds] | None = None,
    day_first: bool | None = None,
    time: Any = None,
    group: Any = None,
    rules: Iterable[str] | bool | None = None,
    found_rules: bool = True,
) -> Imputer:
    """Train both stages on a table or an array, or on anything that the commands' `--data` takes.

    `steps` is for each stage of each member, and `minutes` for the whole fit. The options
    from `categorical` on are for tables. By default, progress is shown once a fit has taken some
    seconds. The caller's param store and random state are left as they were.
    """
    name = lasting_name(str(data)) if isinstance(data, str | PathLike) else None
    table = TableOptions(
        categorical=categorical,
        numeric=numeric,
        ignore=ignore,
        bounds=bounds or {},
        day_first=day_first,
        time=time,
        group=group,
        rules=rules,
        found_rules=found_rules,
    )
    options = FitOptions(
        steps=steps,
        minutes=minutes,
        latent_dim=latent_dim,
        members=members,
        flow=flow,
        preset=preset,
        seed=seed,
        device=device,
    )
    data_options = DataOptions(
        kind=kind, size=size, layout=layout, channels_last=channels_last, table=table
    )
    run = Run(verbose=verbose, data_name=name, announce=_print_notes if verbose else None)
    return Imputer(fit_model(data, missing, data_options, options, run))


def _print_notes(plan: TrainingPlan) -> None:
    for note in plan.notes:
        print(printable(note), file=sys.stderr)


@dataclass(frozen=True, kw_only=True)
class Run:
    """How a fit is reported, recorded and kept. None of this changes the model."""

    verbose: bool | None = None  # None is quiet unless training proves slow
    announce: Callable[[TrainingPlan], None] | None = None  # called before training
    data_name: str | None = None
    command: str | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    resume_file: ResumeFile | None = None
    world: World = ALONE
    began: float = field(default_factory=time.monotonic)


def fit_model(
    data: Any,
    missing: Any,
    data_options: DataOptions,
    options: FitOptions,
    run: Run,
    *,
    start: Model | Schema | None = None,
    stage_two: bool = True,
) -> Model:
    """Read the data, choose its kind, build the networks and train them.

    `start` is a model whose stage one is kept, or a schema to read the data by.
    """
    device = choose_device(options.device)
    schema = start.schema if isinstance(start, Model) else start
    data, missing = open_data(data, missing, data_options, schema)
    if schema:
        kind = type(schema)
    else:
        kind = kind_named(data_options.kind) if data_options.kind else kind_of(data, data_options)
    usual_flow = flow_layers(options.flow) == FLOW_LAYERS and options.preset == "default"
    needs_latent = bool(options.latent_dim) or not (stage_two and usual_flow)
    with _ONE_AT_A_TIME, own_arithmetic(kind.threads):
        plan = kind.plan(data, missing, replace(data_options, needs_latent=needs_latent), schema)
        if run.announce:
            run.announce(plan)
        model = start if isinstance(start, Model) else _new_model(plan, options)
        if stage_two:
            _add_stage_two(model, plan, options)
        _train(model, plan, options, run, device)
    return model


def _new_model(plan: TrainingPlan, options: FitOptions) -> Model:
    defaults = plan.hyperparameters
    settings = replace(
        defaults.full, latent_dim=int(options.latent_dim or defaults.full.latent_dim)
    )
    with seeded(options.seed, STAGES.index("full")):
        return Model(plan.schema, settings, int(options.members or defaults.ensemble_size))


def _add_stage_two(model: Model, plan: TrainingPlan, options: FitOptions) -> None:
    flow = plan.hyperparameters.partial.flow and flow_layers(options.flow)
    settings = replace(plan.hyperparameters.partial, flow=flow, preset=options.preset)
    if options.preset == "paper" or not flow:  # the paper's model, and its baseline
        settings = replace(settings, critic_hidden=0, candidates=1)
    with seeded(options.seed, STAGES.index("partial")):
        model.add_stage_two(settings)


def _train(
    model: Model, plan: TrainingPlan, options: FitOptions, run: Run, device: torch.device
) -> None:
    """Train and freeze every stage that the model's history does not list yet."""

    def untrained() -> list[Phase]:
        done = {(record.stage, record.member) for record in model.history}
        return [each for each in plan.phases(model) if (each.stage, each.member) not in done]

    schedules = plan.hyperparameters.schedules
    shares = sum(schedules[phase.stage].time_share for phase in untrained())
    if run.resume_file:
        run.resume_file.restore_model(model, _fingerprint(model, plan))
    for weight in model.state_dict(keep_vars=True).values():  # whatever torch's default dtype
        weight.data = weight.data.float() if weight.is_floating_point() else weight.data
    model.to(device).requires_grad_(False).eval()
    for phase in untrained():
        schedule = schedules[phase.stage]
        if options.steps or options.minutes:
            minutes = options.minutes and options.minutes * schedule.time_share / shares
            schedule = replace(schedule, steps=options.steps, minutes=minutes)
        _train_phase(model, plan, phase, schedule, options.seed, run)


def _train_phase(
    model: Model, plan: TrainingPlan, phase: Phase, schedule: Schedule, seed: int, run: Run
) -> None:
    def report(status: str) -> None:
        alone = phase.member is None or model.ensemble_size == 1
        which = "" if alone else f", member {(phase.member or 0) + 1}"
        if time.monotonic() - run.began > QUIET_SECONDS if run.verbose is None else run.verbose:
            print(f"{STAGE_TITLES[phase.stage]}{which} {status}", file=sys.stderr, flush=True)

    def snapshot() -> None:
        if run.resume_file and run.world.is_main:
            run.resume_file.save(model, trainer)

    own_seed = derived_seed(seed, STAGES.index(phase.stage), phase.member or 0)
    with phase.open(own_seed) as (stage, loader), torch.enable_grad():
        stage.requires_grad_(True).train()
        weight_decay = plan.hyperparameters.weight_decay
        trainer = Trainer(
            stage, loader, schedule, seed=own_seed, world=run.world, weight_decay=weight_decay
        )
        if run.resume_file:
            run.resume_file.restore_trainer(trainer)
        trainer.run(report, snapshot)
        # Rounding costs no quality, and lets the file hold these very weights at half the size.
        for parameter in stage.parameters():
            parameter.data.copy_(parameter.data.half())
    model.requires_grad_(False).eval()
    model.history.append(
        Record(
            stage=phase.stage,
            member=phase.member,
            data=run.data_name,
            items=len(plan),
            size=plan.size,
            seed=int(seed),
            steps=trainer.progress.step,
            seconds=round(trainer.progress.seconds, 1),
            hardware=describe_device(trainer.device),
            validation={term: round(value, 3) for term, value in trainer.progress.best.items()},
            command=run.command,
            reading=run.reading,
        )
    )


def _fingerprint(model: Model, plan: TrainingPlan) -> str:
    """Stands for what a resumed run must find as it was: the data, and a finished stage one."""
    digest = hashlib.sha256()
    stage_one = list(model.full.parameters()) if model.history else []
    for tensor in (*plan.contents(), *stage_one):
        digest.update(tensor.detach().contiguous().numpy().data)
    return digest.hexdigest()
