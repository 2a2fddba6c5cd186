"""One figure of a table's checks: its holes, its intervals, and each column's draws."""

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from pyroimpute.analysis.table_checks import LEVELS, TableChecks, coverage_of
from pyroimpute.schema.columns import Column
from pyroimpute.schema.spelling import dates_of

OBSERVED, IMPUTED = "#4682c8", "#d1495b"
ACROSS, MOST_PANELS, MOST_PATTERNS, MOST_LEVELS, MOST_NAMES = 4, 32, 15, 12, 40


def plot_checks(checks: TableChecks) -> Figure:
    holes = np.isnan(checks.observed)
    holed = [place for place in np.argsort(-holes.sum(1), kind="stable") if holes[place].any()]
    shown = sorted(holed[:MOST_PANELS])
    down = -(-len(shown) // ACROSS)
    with rc_context({"text.parse_math": False, "font.size": 9}):  # a name may hold dollar signs
        figure = Figure((12, 4.2 + 2.1 * down), layout="constrained")
        grid = figure.add_gridspec(2, height_ratios=[4.2, 2.1 * down + 0.01])
        top, bottom = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
        patterns, intervals = top.subplots(1, 2, width_ratios=[3, 2])
        _patterns(patterns, checks.columns, holes)
        _intervals(intervals, checks)
        if shown:
            some = f", for the {len(shown)} columns with most holes" * (len(holed) > len(shown))
            bottom.suptitle(f"Observed values (blue) and imputed ones (red, each draw){some}")
        for number, place in enumerate(shown, 1):
            known, drawn = (
                checks.observed[place, ~holes[place]],
                checks.drawn[:, place, holes[place]],
            )
            _column(bottom.add_subplot(down, ACROSS, number), checks.columns[place], known, drawn)
    return figure


def _short(name: object, most: int = 18) -> str:
    text = str(name).encode(errors="replace").decode()
    return text if len(text) <= most else text[: most - 1] + "…"


def _patterns(axes: Axes, columns: list[Column], holes: np.ndarray) -> None:
    patterns, counts = np.unique(holes.T, axis=0, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MOST_PATTERNS]
    colours = ListedColormap([OBSERVED, IMPUTED])
    axes.pcolormesh(patterns[commonest], cmap=colours, vmin=0, vmax=1, ec="white", lw=0.5)
    every = slice(None, None, 1 + len(columns) // MOST_NAMES)
    names = [
        f"{_short(each.name)} {own.mean():.0%}" for each, own in zip(columns, holes, strict=True)
    ]
    axes.set_xticks(np.arange(len(columns))[every] + 0.5, names[every], rotation=60, ha="right")
    axes.set_yticks(np.arange(len(commonest)) + 0.5, map(str, counts[commonest]))
    axes.set(ylabel="rows", title=f"Holes (red): the commonest of {len(counts):,} patterns")
    axes.invert_yaxis()


def _intervals(axes: Axes, checks: TableChecks) -> None:
    axes.plot([0.3, 1], [0.3, 1], color="black", lw=0.8)
    for ranks in checks.ranks.values():
        axes.plot(LEVELS, list(coverage_of(ranks).values()), ".", color="grey", alpha=0.5)
    for level, share in checks.coverage.items():
        axes.plot(level, share, "o", color=IMPUTED, ms=8)
        axes.annotate(f"{share:.0%}", (level, share), (9, -9), textcoords="offset points")
    axes.set_xticks(LEVELS, [f"{level:.0%}" for level in LEVELS])
    axes.set(xlabel="interval", ylabel="share that held the truth", xlim=(0.4, 1.03))
    axes.set_title(f"{checks.hidden_cells:,} cells hidden before a fit (grey: each column)")


def _column(axes: Axes, column: Column, known: np.ndarray, drawn: np.ndarray) -> None:
    axes.set(title=_short(column.name, 30), yticks=[])
    values = np.r_[known, drawn.ravel()]
    distinct, counts = np.unique(values, return_counts=True)
    if column.levels or (len(distinct) <= MOST_LEVELS and column.is_numeric):
        distinct = np.sort(distinct[np.argsort(-counts)[:MOST_LEVELS]])
        places = np.arange(len(distinct))
        axes.bar(
            places,
            (known[:, None] == distinct).sum(0) / max(1, len(known)),
            color=OBSERVED,
            alpha=0.5,
        )
        axes.plot(places, (drawn[..., None] == distinct).mean(1).T, "_", color=IMPUTED, ms=10)
        names = [column.levels[int(each)] if column.levels else f"{each:g}" for each in distinct]
        axes.set_xticks(places, [_short(name, 8) for name in names], rotation=45 * (len(names) > 5))
        return
    low, high = np.quantile(values, [0.002, 0.998])
    step = column.scale.step if column.scale else 0
    width = (high - low) / 20 or 1
    width = step * np.ceil(width / step) if step else width  # or bars would hold unequal values
    edges = np.arange(low - (step or width) / 2, high + width, width)
    places = dates_of(edges) if column.type == "date" else edges
    axes.stairs(
        np.histogram(known, edges)[0] / max(1, len(known)),
        places,
        fill=True,
        color=OBSERVED,
        alpha=0.5,
    )
    for own in drawn:
        axes.stairs(np.histogram(own, edges)[0] / len(own), places, color=IMPUTED, lw=0.7)
    axes.tick_params("x", rotation=30 * (column.type == "date"))
