"""train-full, train-partial and train."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from pyroimpute.errors import InputError
from pyroimpute.files.writing import check_model_output, check_writable
from pyroimpute.recipe import LAYOUTS, MAX_LATENT_DIM, MAX_MEMBERS, PRESETS, SIZES, flow_layers

from . import options
from .options import DATA_HELP, PATH, SEED, say, together

if TYPE_CHECKING:
    import torch

    from pyroimpute.model import Model
    from pyroimpute.training.resume import ResumeFile
    from pyroimpute.training.team import Team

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
        together(_layout, options.columns) if data else options.reading,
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
    out, overwrite = given["out"], given["overwrite"]
    stopped = out.with_name(f"{out.name}.resume") if out.name else out
    _check_places(out, stopped, given["resume"], overwrite)
    flow_layers(given.get("flow"))

    from pyroimpute.checkpoint import save_model
    from pyroimpute.devices import choose_device
    from pyroimpute.training.resume import ResumeFile
    from pyroimpute.training.team import joined, launched_team

    team = launched_team()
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
        with joined(team, choose_device(chosen["device"])) as device:
            model = _trained(chosen, given["data_dir"], resume_file, team, device)
    except KeyboardInterrupt:
        if stopped.exists():
            say("Stopped. Run the command again with --resume to continue.")
        raise SystemExit(130) from None
    if team.leads:
        save_model(model, out, overwrite)
        stopped.unlink(missing_ok=True)
        say(" ".join([f"Saved {out}.", *farewell]))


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
    context, saved = click.get_current_context(), resume_file.saved_options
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
    team: "Team",
    device: "torch.device",
) -> "Model":
    from pyroimpute import fitting
    from pyroimpute.checkpoint import load_model
    from pyroimpute.courses.choosing import Wishes, course_for
    from pyroimpute.files.datasets import lasting_name
    from pyroimpute.training.budget import Budget

    budget = Budget(chosen["steps"], chosen["minutes"])
    data, size, kind, model = chosen["data"], chosen["size"], chosen["kind"], None
    reading = {name: chosen[name] for name in READING}
    if "full" in chosen:
        model = load_model(chosen["full"])
        if data is None or lasting_name(data) == model.history[0].data:
            reading |= {
                name: value for name, value in model.history[0].reading.items() if not reading[name]
            }
        data, size = data or model.history[0].data, size or model.history[0].size
        if data is None:
            raise InputError(f"{chosen['full']} does not name the data it learnt. Give --data.")
        if chosen["latent_dim"] not in (None, latent_dim := model.full_settings.latent_dim):
            raise InputError(f"Stage one fixed --latent-dim at {latent_dim}. Leave the option out.")
    reading["mask"] = reading["mask"] and lasting_name(reading["mask"])
    overrides = options.overrides(chosen | reading)
    wishes = Wishes(kind, size, chosen.get("layout"), overrides, data_dir, reading["invert_mask"])
    course = course_for(data, reading["mask"], wishes, model.schema if model else None)
    run = fitting.Run(
        budget,
        chosen["seed"],
        device,
        team.leads,
        lasting_name(data),
        _command(chosen),
        resume_file,
        reading,
        team,
    )
    model = model or fitting.new_model(course, run, chosen["latent_dim"], chosen["members"])
    if "flow" in chosen:
        fitting.add_stage_two(model, course, run, chosen["flow"], chosen["preset"])
    where = f"in {team.size} processes" if team.size > 1 else f"on the {device}"
    opening = f"Training on {data} ({len(course):,} items; {model.schema}), {where}."
    for line in [opening, *course.notes] if team.leads else ():
        say(line)
    fitting.train(model, course, run)
    return model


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
