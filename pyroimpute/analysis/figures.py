"""Saving a figure."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from pyroimpute.files.writing import write_atomically


def save_figure(figure: Figure, path: Path) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower(), dpi=110)
    write_atomically(path, content.getvalue())
