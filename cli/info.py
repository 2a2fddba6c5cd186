"""info."""

import json

import click

from pyroimpute.config import STAGE_TITLES

from .options import show


@click.command()
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print every setting, as JSON.")
def info(model: str, as_json: bool) -> None:
    """Describe MODEL (a file, or mnist) and how it was trained."""
    from pyroimpute.checkpoint import FORMAT_VERSION, load_model, model_path, settings_of

    loaded = load_model(model)
    if as_json:
        click.echo(json.dumps({"format_version": FORMAT_VERSION, **settings_of(loaded)}, indent=2))
        return
    path = model_path(model)
    two = loaded.partial_settings
    rows = [
        ("file", f"{path} ({path.stat().st_size / 1e6:.1f} MB, format version {FORMAT_VERSION})"),
        ("data", str(loaded.schema)),
        ("stages", "both" if two else "stage one only: run train-partial to finish the model"),
        ("members", str(loaded.ensemble_size)),
        ("parameters", f"{sum(each.numel() for each in loaded.parameters()):,}"),
        ("latent", f"{loaded.full_settings.latent_dim} dimensions"),
    ]
    if two:
        flow = f"{','.join(two.flow)}, {two.flow_depth} times" if two.flow else "none"
        rows += [("flow", flow), ("preset", two.preset), ("candidates", str(two.candidates))]
    for record in loaded.history:
        run = (
            f"{record.steps:,} steps in {record.seconds / 60:.1f} min ({record.hardware}) "
            f"on {record.data or 'an array'} ({record.items:,} items)"
        )
        scores = "  ".join(f"{name} {value:.2f}" for name, value in record.validation.items())
        rows += [(STAGE_TITLES[record.stage], run), ("", scores)]
        rows += [("", record.command)] if record.command else []
    for name, value in rows:
        show(f"{name:<12}{value}")
    for line in loaded.schema.summary_lines():
        show(line)
