import click
@click.group()
def plot() -> None:
    """Plots."""
