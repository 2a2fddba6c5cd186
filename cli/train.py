"""train-full, train-partial and train."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from pyroimpute.config import (
    FLOW_LAYERS,
    LAYOUTS,
    MAX_LATENT_DIM,
    MAX_MEMBERS,
    PRESETS,
    SIZES,
    DataOptions,
    FitOptions,
    flow_layers,
)
from pyroimpute.errors import InputError
from pyroimpute.writing import atomic_file, check_model_output, check_writable

from . import options
from .options import DATA_HELP, PATH, SEED, say, together

if TYPE_CHECKING:
    import torch

    from pyroimpute.checkpoint import ResumeFile
    from pyroimpute.kinds.model import Model
    from pyroimpute.training.distributed import World

# These say where a run is kept. The other options say what it is, and are recorded.
PLACES = ("out", "resume", "overwrite", "data_dir")
BUDGET = ("steps", "minutes")
MAY_CHANGE_ON_RESUME = (*BUDGET, "device", "data", "full")  # the last two are checked by content
READING = ("mask", "invert_mask", *options.READING_OPTIONS)
_layout = click.option(
    "--layout",
    type=click.Choice(LAYOUTS),
    help="Model items whole, or learn patches of them.  [default: by the data]",
)
_members = click.option(
    "--members",
    type=click.IntRange(1, MAX_MEMBERS),
    help="Fits to mix.  [default: 1; for a table, 5]",
)
_stage_two = together(
    click.option("--flow", default="planar,iaf", help="Layers to repeat: planar, iaf, or none."),
    click.option(
        "--preset",
        type=click.Choice(PRESETS),
        default="default",
        help="paper is the paper's literal reading.",
    ),
)


def _shared(out: str, data: str | None) -> options.Decorator:
    as_stage_one = "" if data else "  [default: as for stage one]"
    return together(
        click.option("--data", default=data, help=DATA_HELP + as_stage_one),
        click.option(
            "--mask", help="The data's own holes: an image, a folder of them, or a .npy file."
        ),
        options.invert_mask,
        options.kind,
        options.data_dir,
        click.option("--out", type=PATH, default=out, help="The model file to write."),
        options.budget,
        click.option(
            "--size",
            type=click.Choice(SIZES),
            help="Of the networks."
            + (as_stage_one or "  [default: small; for a table, by its rows]"),
        ),
        click.option(
            "--latent-dim",
            type=click.IntRange(1, MAX_LATENT_DIM),
            help="Dimensions of the latent space." + (as_stage_one or "  [default: by --size]"),
        ),
        click.option("--seed", type=SEED, default=0, help="For the weights, order and holes."),
        options.device,
        click.option("--resume", is_flag=True, help="Continue the stopped run for this --out."),
        click.option("--overwrite", is_flag=True, help="Replace a model or a stopped run."),
        together(_layout, options.channels_last, options.columns) if data else options.reading,
    )


@click.command("train-full")
@_shared("full.safetensors", "mnist-sample")
@_members
def train_full(**given: Any) -> None:
    """Train stage one, a VAE, on full data."""
    _run(given, f"Next: pyroimpute train-partial --full {shlex.quote(str(given['out']))}")


@click.command("train-partial")
@click.option("--full", default="full.safetensors", help="The file that holds stage one.")
@_shared("model.safetensors", None)
@_stage_two
def train_partial(**given: Any) -> None:
    """Train stage two, the flow, and then its critic, over a frozen stage one."""
    _run(given)


@click.command()
@_shared("model.safetensors", "mnist-sample")
@_members
@_stage_two
def train(**given: Any) -> None:
    """Train both stages."""
    _run(given)


def _run(given: dict[str, Any], *farewell: str) -> None:
    out = given["out"]
    overwrite = given["overwrite"]
    stopped = out.with_name(f"{out.name}.resume") if out.name else out
    _check_places(out, stopped, given["resume"], overwrite)
    flow_layers(given.get("flow"))

    from pyroimpute.checkpoint import ResumeFile, save_model
    from pyroimpute.devices import choose_device
    from pyroimpute.io.datasets import lasting_name
    from pyroimpute.training.distributed import joined, launched_world

    world = launched_world()
    resume_file = ResumeFile(stopped, resuming=given["resume"] and stopped.exists())
    chosen: dict[str, Any] = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in given.items()
        if name not in PLACES
    }
    if resume_file.resuming:
        chosen = _as_resumed(chosen, resume_file)
        say(f"Resuming from {stopped}.")
    resume_file.options = chosen
    try:
        with joined(world, choose_device(chosen["device"])) as device:
            model = _trained(chosen, given["data_dir"], resume_file, world, device)
    except KeyboardInterrupt:
        if stopped.exists():
            say("Stopped. Run the command again with --resume to continue.")
        raise SystemExit(130) from None
    if world.is_main:
        save_model(model, out, overwrite)
        stopped.unlink(missing_ok=True)
        if not model.partial:
            with atomic_file(_paths_file(out)) as file:
                first = model.history[0]
                file.write(
                    json.dumps([lasting_name(chosen["data"]), first.reading["mask"]]).encode()
                )
        say(" ".join([f"Saved {out}.", *farewell]))


def _paths_file(full: Path) -> Path:
    """Where stage one's data and mask are, for train-partial. A model file holds no path."""
    return full.with_name(f"{full.name}.paths")


def _check_places(out: Path, stopped: Path, resume: bool, overwrite: bool) -> None:
    check_model_output(out, overwrite)
    check_writable(stopped)
    if stopped.exists() and not (resume or overwrite):
        raise InputError(
            f"{stopped} holds a stopped run. Continue it with --resume, or start afresh with "
            "--overwrite."
        )
    if resume and not stopped.exists():
        say(f"There is no {stopped} to resume from, so training starts from the beginning.")


def _as_resumed(chosen: dict[str, Any], resume_file: "ResumeFile") -> dict[str, Any]:
    """The stopped run's options, with those typed now in their place where that is safe."""
    context = click.get_current_context()
    saved = resume_file.saved_options
    if saved.keys() != chosen.keys():
        raise InputError(f"{resume_file.path} is from another command than {context.info_name}.")
    typed = {
        name: value
        for name, value in chosen.items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
    for name, value in typed.items():
        if value != saved[name] and name not in MAY_CHANGE_ON_RESUME:
            before = "unset" if saved[name] is None else saved[name]
            raise InputError(
                f"The stopped run had {options.flag(name)} {before}, not {value}. "
                "Leave the option out to resume, or start afresh with --overwrite."
            )
    return saved | (dict.fromkeys(BUDGET) if typed.keys() & BUDGET else {}) | typed


def _trained(
    chosen: dict[str, Any],
    data_dir: Path | None,
    resume_file: "ResumeFile",
    world: "World",
    device: "torch.device",
) -> "Model":
    from pyroimpute.api import Run, fit_model
    from pyroimpute.checkpoint import load_model
    from pyroimpute.io.datasets import lasting_name

    fit_options = FitOptions(
        steps=chosen["steps"],
        minutes=chosen["minutes"],
        latent_dim=chosen["latent_dim"],
        members=chosen.get("members"),
        flow=chosen.get("flow", FLOW_LAYERS),
        preset=chosen.get("preset", "default"),
        seed=chosen["seed"],
        device=device,
    )
    data = chosen["data"]
    size = chosen["size"]
    model = None
    reading = {name: chosen[name] for name in READING}
    if "full" in chosen:
        model = load_model(chosen["full"])
        first = model.history[0]
        paths = _paths_file(Path(chosen["full"]))
        own_data, own_mask = first.data, first.reading.get("mask")
        if paths.is_file() and first.is_of((noted := json.loads(paths.read_text()))[0]):
            own_data, own_mask = noted
        if data is None or first.is_of(lasting_name(data)):
            own = first.reading | {"mask": own_mask}
            reading |= {
                name: value for name, value in own.items() if reading[name] in (None, False, [])
            }
        data = data or own_data
        size = size or model.history[0].size
        if data is None:
            raise InputError(f"{chosen['full']} does not name the data it learnt. Give --data.")
        if chosen["latent_dim"] not in (None, latent_dim := model.full_settings.latent_dim):
            raise InputError(f"Stage one fixed --latent-dim at {latent_dim}. Leave the option out.")
    reading["mask"] = reading["mask"] and lasting_name(reading["mask"])
    data_options = DataOptions(
        kind=chosen["kind"],
        size=size,
        layout=chosen.get("layout"),
        table=options.table_options(chosen | reading),
        channels_last=chosen.get("channels_last", False),
        data_dir=data_dir,
        invert_mask=reading["invert_mask"],
    )

    def announce(plan: Any) -> None:
        where = f"in {world.size} processes" if world.size > 1 else f"on the {device}"
        say(f"Training on {data} ({len(plan):,} items; {plan.schema}), {where}.")
        for note in plan.notes:
            say(note)

    run = Run(
        verbose=world.is_main,
        announce=announce if world.is_main else None,
        data_name=lasting_name(data),
        command=_command(chosen),
        reading=reading,
        resume_file=resume_file,
        world=world,
    )
    return fit_model(
        data,
        reading["mask"],
        data_options,
        fit_options,
        run,
        start=model,
        stage_two="flow" in chosen,
    )


def _command(chosen: dict[str, Any]) -> str:
    """The command that repeats this run."""
    command = click.get_current_context().command
    words = ["pyroimpute", str(command.name)]
    for option in command.params:
        given = chosen.get(str(option.name))
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, bool):
                words += option.opts if value else option.secondary_opts
            elif value not in (None, option.default):
                words += [option.opts[0], f"{value:g}" if isinstance(value, float) else str(value)]
    return shlex.join(words)
