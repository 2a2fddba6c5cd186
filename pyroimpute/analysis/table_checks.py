"""What people check before they trust a table's imputations, and one figure that shows it."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from pyroimpute.api import Run, fit_model
from pyroimpute.config import DataOptions, FitOptions, PartialSettings
from pyroimpute.imputer import Imputer
from pyroimpute.kinds.model import Model
from pyroimpute.kinds.table.column import Column
from pyroimpute.kinds.table.data import FileRows
from pyroimpute.kinds.table.frames import as_frame
from pyroimpute.kinds.table.schema import TableSchema
from pyroimpute.randomness import private_generator

LEVELS = (0.5, 0.8, 0.95)
MOST_ROWS = 5000
HIDDEN_SHARE = 0.1
INTERVAL_DRAWS = 100
OBSERVED = "#4682c8"
IMPUTED = "#d1495b"
ACROSS = 4
MOST_PANELS = 32
MOST_PATTERNS = 15
MOST_LEVELS = 12
MOST_NAMES = 40
BAND = (0.05, 0.95)
MOMENTS = 150  # shown of a series


@dataclass(frozen=True)
class TableChecks:
    columns: list[Column]
    observed: np.ndarray  # (columns, rows), NaN in the holes
    drawn: np.ndarray  # (draws, columns, rows)
    ranks: dict[str, np.ndarray]  # by column, where each hidden truth fell among its draws, 0 to 1
    timeline: tuple[np.ndarray, np.ndarray] | None  # each row's series and time, if it has one
    bands: np.ndarray | None  # (2, columns, rows): then also the quantiles of `BAND`

    @property
    def hidden_cells(self) -> int:
        return sum(map(len, self.ranks.values()))

    @property
    def coverage(self) -> dict[float, float]:
        """How often central intervals of each level held the truth."""
        return coverage_of(np.concatenate(list(self.ranks.values()))) if self.ranks else {}


def coverage_of(ranks: np.ndarray) -> dict[float, float]:
    return {level: float(np.mean(np.abs(ranks - 0.5) <= level / 2)) for level in LEVELS}


@torch.no_grad()
def table_checks(imputer: Imputer, table: Any, draws: int = 5, seed: int = 0) -> TableChecks:
    """Intervals are tested with a second model, fitted without the cells that are hidden.

    `imputer` may have learnt those very cells, and would then look better than it is.
    """
    schema = TableSchema.expect(imputer.schema)
    random = np.random.default_rng(seed)
    rows, shown = schema.some_rows(
        table if isinstance(table, FileRows) else FileRows(as_frame(table)),
        lambda count: np.sort(random.permutation(count)[:MOST_ROWS]),
    )
    data = schema.read(replace(rows, frame=rows.frame.iloc[shown]))
    observed = data.values
    generator = private_generator(seed, device=imputer.device)
    sampler = imputer.sampler(data)
    drawn = sampler.draw(observed, data.missing, draws, generator)
    timeline = data.timeline()
    bands = (
        sampler.quantiles(observed, data.missing, BAND, 39, generator).mT.numpy()
        if timeline
        else None
    )

    # A copy is hidden with its source, which it would give away.
    chosen = torch.from_numpy(random.random((len(shown), len(schema.modelled))) < HIDDEN_SHARE)
    places = [origin or 0 for origin in schema.origins]
    hidden = chosen[:, places] & ~data.missing
    mask = np.zeros(rows.frame.shape, bool)
    mask[shown[:, None], data.places] = hidden.numpy()
    data.choose(None, fill_all=True)
    sampler = Imputer(_refitted(imputer, rows, mask, seed)).sampler(data)
    truth = observed[hidden]
    holes = hidden | data.missing
    chunks = sampler.hole_draws(observed, holes, INTERVAL_DRAWS, generator)
    rivals = torch.cat([own[:, hidden[some][holes[some]]] for some, own in chunks], 1)
    # Ties, as among counts and labels, are broken at random, so that every type should be uniform.
    below = (rivals < truth).sum(0).numpy()
    equal = (rivals == truth).sum(0).numpy()
    ranks = (below + random.random(len(truth)) * (equal + 1)) / (INTERVAL_DRAWS + 1)
    owners = hidden.nonzero()[:, 1].numpy()
    ranked = {
        column.name: ranks[owners == place]
        for place, column in enumerate(schema.filled)
        if column.role == "modelled" and place in owners
    }
    return TableChecks(schema.filled, observed.numpy().T, drawn.mT.numpy(), ranked, timeline, bands)


def _refitted(imputer: Imputer, table: Any, mask: np.ndarray, seed: int) -> Model:
    model = imputer.model
    stage_two = cast(PartialSettings, model.partial_settings)
    options = FitOptions(
        latent_dim=model.full_settings.latent_dim,
        members=model.ensemble_size,
        flow=stage_two.flow,
        preset=stage_two.preset,
        seed=seed,
        device=imputer.device,
    )
    data_options = DataOptions(size=model.history[0].size)
    return fit_model(table, mask, data_options, options, Run(), start=model.schema)


def plot_checks(checks: TableChecks) -> Figure:
    holes = np.isnan(checks.observed)
    holed = [place for place in np.argsort(-holes.sum(1), kind="stable") if holes[place].any()]
    shown = sorted(holed[:MOST_PANELS])
    down = -(-len(shown) // ACROSS)
    with rc_context({"text.parse_math": False, "font.size": 9}):  # a name may hold dollar signs
        figure = Figure((12, 4.2 + 2.1 * down), layout="constrained")
        grid = figure.add_gridspec(2, height_ratios=[4.2, 2.1 * down + 0.01])
        top = figure.add_subfigure(grid[0])
        bottom = figure.add_subfigure(grid[1])
        patterns, intervals = top.subplots(1, 2, width_ratios=[3, 2])
        _patterns(patterns, checks.columns, holes)
        _intervals(intervals, checks)
        if shown:
            some = f", for the {len(shown)} columns with most holes" * (len(holed) > len(shown))
            red = "one draw and 90% bands" if checks.timeline else "each draw"
            bottom.suptitle(f"Observed values (blue) and imputed ones (red, {red}){some}")
        across = min(ACROSS, len(shown)) if checks.timeline else ACROSS
        for number, place in enumerate(shown, 1):
            axes = bottom.add_subplot(down, across, number)
            if checks.timeline and not checks.columns[place].levels:
                _series(axes, checks, place)
                continue
            known = checks.observed[place, ~holes[place]]
            _column(axes, checks.columns[place], known, checks.drawn[:, place, holes[place]])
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
    applies = ~np.isnan(drawn)
    sizes = applies.sum(1, keepdims=True).clip(min=1)
    values = np.r_[known, drawn[applies]]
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
        axes.plot(
            places, ((drawn[..., None] == distinct).sum(1) / sizes).T, "_", color=IMPUTED, ms=10
        )
        names = [column.levels[int(each)] if column.levels else f"{each:g}" for each in distinct]
        axes.set_xticks(places, [_short(name, 8) for name in names], rotation=45 * (len(names) > 5))
        return
    low, high = np.quantile(values, [0.002, 0.998])
    step = column.scale.step if column.scale else 0
    width = (high - low) / 20 or 1
    width = step * np.ceil(width / step) if step else width  # or bars would hold unequal values
    edges = np.arange(low - (step or width) / 2, high + width, width)
    places = column.on_axis(edges)
    axes.stairs(
        np.histogram(known, edges)[0] / max(1, len(known)),
        places,
        fill=True,
        color=OBSERVED,
        alpha=0.5,
    )
    for own, size in zip(drawn, sizes, strict=True):
        axes.stairs(np.histogram(own, edges)[0] / size, places, color=IMPUTED, lw=0.7)
    axes.tick_params("x", rotation=30 * (places is not edges))


def _series(axes: Axes, checks: TableChecks, place: int) -> None:
    """The stretch of one series that best shows holes among observed values."""
    assert checks.timeline and checks.bands is not None
    series, time = checks.timeline
    order = np.lexsort((time, series))
    holes = np.isnan(checks.observed[place])
    stretches = [
        own[start : start + MOMENTS]
        for own in np.split(order, np.flatnonzero(np.diff(series[order])) + 1)
        for start in range(0, len(own), MOMENTS // 2)
    ]
    rows = max(stretches, key=lambda own: min(2 * holes[own].sum(), (~holes[own]).sum()))
    on_axis = checks.columns[place].on_axis
    axes.fill_between(
        time[rows], *on_axis(checks.bands[:, place, rows]), color=IMPUTED, alpha=0.25, lw=0
    )
    axes.plot(time[rows], on_axis(checks.drawn[0, place, rows]), color=IMPUTED, lw=0.7)
    axes.plot(time[rows], on_axis(checks.observed[place, rows]), ".-", color=OBSERVED, lw=1, ms=3)
    axes.set_title(_short(checks.columns[place].name, 30))
    axes.tick_params("x", rotation=30 * (time.dtype.kind == "M"))
