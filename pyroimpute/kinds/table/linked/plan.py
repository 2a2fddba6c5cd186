"""Training on linked rows: the table again and again, each time with other cells hidden.

Members weight whole series or stretches at random, as fresh data would differ.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from pyroimpute.batch import Batch
from pyroimpute.config import FullSettings, PartialSettings
from pyroimpute.kinds.base import Hyperparameters, Phase, Setup, TrainingPlan
from pyroimpute.kinds.model import Model
from pyroimpute.kinds.table.linked.context import Context, LinkedSize
from pyroimpute.kinds.table.linked.links import Links
from pyroimpute.kinds.table.linked.network import LinkedStage
from pyroimpute.kinds.table.linked.sampler import Round, Shared, spread_over_groups
from pyroimpute.kinds.window_gaussian import window_length
from pyroimpute.randomness import CPU, private_generator, seeded, uniform
from pyroimpute.training.distributed import ALONE, World
from pyroimpute.training.ensembles import resampled
from pyroimpute.training.loader import Loader
from pyroimpute.training.schedule import EarlyStopping, Schedule

if TYPE_CHECKING:
    from pyroimpute.kinds.table.linked.schema import LinkedSchema

LARGE_TABLE = 20_000  # seen cells
WINDOW_CELLS = {"small": 360, "large": 700}
ENSEMBLE_CELLS = 150_000  # up to here a table with many groups gets several members
MOST_ROUNDS = 6  # in which numbers are drawn
ROUND_CELLS = 400_000  # each round is a pass over the table, and all have no more cells than this
UNITS = 60  # series or stretches, at the least, that members weight
PASS_CELLS = 1_000_000
MOST_COPIES = 10  # of a small table, in one pass
PASSES = 40  # over the table, unless that makes more examples than these
MEMBER_PASSES = 20
EXAMPLE_ROWS = 700_000
EXAMPLE_CELLS = 25_000_000
VALIDATION_ROWS = 12_000
GAUSSIAN_CELLS = 500_000
COPULA_CELLS = 150_000
SPREAD_FACTORS = (1.0, 1.05, 1.1, 1.15, 1.2, 1.3, 1.4)
HIDDEN_SHARE = 0.1  # of cells, by each of the table's own holes and scattered ones


class LinkedPlan(TrainingPlan):
    """`rows` are in the order of `links`."""

    dataset: Batch

    def __init__(
        self,
        schema: "LinkedSchema",
        rows: Batch,
        links: Links,
        size: str | None,
        notes: Sequence[str],
    ) -> None:
        self.links = links
        self.shared = schema.shared_places
        size = size or ("small" if rows.seen.sum() < LARGE_TABLE else "large")
        super().__init__(
            schema=schema,
            dataset=rows,
            hyperparameters=_hyperparameters(
                size, rows, links, schema.width, bool(schema.clock.step)
            ),
            size=size,
            notes=[*schema.summary_lines(), *schema.doubts(), *notes],
        )

    def phases(self, model: Model) -> list[Phase]:
        return [
            Phase("partial", member, partial(self.open, model, "partial", member))
            for member in range(model.ensemble_size)
        ]

    @contextmanager
    def open(self, model: Model, name: str, member: int, seed: int) -> Iterator[Setup]:
        stage = cast(LinkedStage, model.partial[member])
        device = stage.knots.device
        units = _units(self.links)
        total = int(units[-1]) + 1
        samples, held_out = resampled(total, model.ensemble_size, 0, 0)
        weights = samples[member].bincount(minlength=total).float()
        if model.ensemble_size == 1:
            weights = torch.ones(total).index_fill_(0, held_out[0], 0)
        validating = torch.isin(units, held_out[member])
        batch_size = self.hyperparameters.schedules[name].batch_size
        loader = LinkedLoader(
            stage,
            self.dataset.to(device),
            self.links.to(device),
            self.shared,
            (weights[units].to(device), validating.to(device)),
            batch_size,
            seed,
            passes=PASSES if model.ensemble_size == 1 else MEMBER_PASSES,
        )
        yield cast(Any, stage), loader
        if model.ensemble_size == 1:  # several differ enough to make up for their overfitting
            loader.fit_spreads()
        loader.fit_copula()


class LinkedLoader(Loader):
    """`roles` has each row's weight in training, and whether it is held out."""

    dataset: Batch

    def __init__(
        self,
        stage: LinkedStage,
        rows: Batch,
        links: Links,
        shared: Shared,
        roles: tuple[Tensor, Tensor],
        batch_size: int,
        seed: int,
        passes: int,
    ) -> None:
        super().__init__(rows, batch_size, seed)
        self.stage = stage
        self.links = links
        self.shared = shared
        self.weights, self.validating = roles
        self.batch_size = batch_size
        self._fit_first_guess()
        self._examples = self._make_examples(passes)

    def _fit_first_guess(self) -> None:
        generator = self._generator(0)
        rows = self._some_rows(GAUSSIAN_CELLS, generator)
        batch = spread_over_groups(self.dataset[rows], self.links[rows], self.shared)
        features = self.stage.features
        self.stage.full.fit(
            features(batch.values),
            features.marks(batch.seen),
            self.links[rows],
            self.weights[rows],
            generator,
        )

    def batches(
        self, start: int, device: torch.device = CPU, world: World = ALONE
    ) -> Iterator[Batch]:
        examples = self._examples
        rising = self.weights[examples.rows].double().cumsum(0)
        size = -(-self.batch_size // world.size)
        for step in count(start):
            places = uniform(self._generator(1, step, world.rank), size) * rising[-1]
            yield examples.batch(self.dataset, torch.searchsorted(rising, places))

    def validation(self, device: torch.device = CPU) -> list[Batch]:
        chosen = self.validating[self._examples.rows]
        places = (chosen if chosen.any() else ~chosen).nonzero()[:VALIDATION_ROWS, 0]
        return [self._examples.batch(self.dataset, some) for some in places.split(2048)]

    @torch.no_grad()
    def _make_examples(self, passes: int) -> "_Examples":
        """Made before training, because a batch from one pass would hold only a few gaps."""
        generator = self._generator(2)
        features = self.stage.features
        parts = []
        left = min(passes * len(self.dataset), EXAMPLE_CELLS // features.width, EXAMPLE_ROWS)
        while left > 0:
            cells = min(PASS_CELLS, left * features.width)
            rows, batch, links = self._hiding(
                self._some_rows(PASS_CELLS, generator), cells, generator
            )
            context = Context(
                self.stage.full, features(batch.values), features.marks(batch.seen), links
            )
            for some in batch.hidden.any(1).nonzero()[:, 0].split(4096):
                own, whole = context.inputs(some)
                hidden = batch.hidden[some]
                parts.append((rows[some], hidden, own[features.marks(hidden)].half(), whole.half()))
            left -= len(rows)
        rows, hidden, own, whole = map(torch.cat, zip(*parts, strict=True))
        return _Examples(
            rows, hidden, own, whole, F.pad(features.marks(hidden).sum(1).cumsum(0), (1, 0))
        )

    @torch.no_grad()
    def fit_spreads(self) -> None:
        """On the held-out rows, which neither the first guess nor the network has fitted."""
        batches = self.validation()

        def loss(factor: float) -> float:
            self.stage.spread_factor.fill_(factor)
            with seeded(0, device=self.weights.device):
                return sum(float(self.stage.model(batch)) for batch in batches)

        self.stage.spread_factor.fill_(min(SPREAD_FACTORS, key=loss))

    @torch.no_grad()
    def fit_copula(self) -> None:
        """By the likelihood of hidden cells, under a weak prior."""
        from scipy.optimize import minimize  # slow to import, and drawing does not need it

        generator = self._generator(3)
        rows = self._some_rows(COPULA_CELLS, generator)
        _, batch, links = self._hiding(rows, COPULA_CELLS, generator, runs=2.5)
        for column, _ in self.shared:  # which are drawn once for each group
            batch.hidden[:, column] = False
        copula = self.stage.copula
        trial = Round(self.stage, batch, links)
        repeats = (batch.hidden.sum() / self.dataset.seen[rows].sum()).clamp(min=1)
        shape = (len(copula.weights) + 1, -1)

        def weights(point: Tensor) -> Tensor:
            """The first row is common to all the columns."""
            return point.view(shape)[0] + 0.5 * point.view(shape)[1:]

        @torch.enable_grad()
        def loss(numbers: np.ndarray) -> tuple[float, np.ndarray]:
            point = trial.carry.new_tensor(numbers).requires_grad_()
            copula.weights = weights(point)
            trial.retie()
            fit = trial.log_prob(in_row=False).sum()
            if (
                trial.count
            ):  # by the surprises' sizes and not their squares, or paths would be rough
                surprises = trial.number_ties(in_row=False)[1]
                fit = (
                    fit
                    + (
                        surprises.square() / 2 - (math.pi / 2 * (surprises.square() + 1e-3)).sqrt()
                    ).sum()
                )
            total = point.square().sum() / 6 - fit / repeats
            total = total / (1 + batch.hidden.sum() / 100)
            return total.item(), torch.autograd.grad(total, point)[0].double().cpu().numpy()

        start = np.zeros(copula.weights.numel() + copula.weights.shape[1])
        found = minimize(
            loss,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=[(-5, 5)] * len(start),
            options={"maxiter": 20, "ftol": 1e-5},
        )
        copula.weights = weights(trial.carry.new_tensor(found.x))
        trial.retie()
        if trial.count > 1:
            surprises = trial.number_ties(in_row=False)[1].clamp(-3, 3)
            copula.correlation = _correlation(surprises, batch.hidden[:, : trial.count])

    def _some_rows(self, cells: int, generator: Generator) -> Tensor:
        """Whole series or long stretches, at random, with about that many cells in all."""
        rows = torch.arange(len(self.links), device=generator.device)
        share = cells / (len(rows) * self.stage.features.width)
        stretch = max(1, cells // self.stage.features.width // 4)
        if share >= 1:
            return rows
        starts = (rows - self.links.first) % stretch == 0
        order = uniform(generator, int(starts.sum()))[starts.cumsum(0) - 1].argsort(stable=True)
        return order[: max(2, int(share * len(rows)))].sort().values

    def _hiding(
        self, rows: Tensor, cells: int, generator: Generator, runs: float = 1.0
    ) -> tuple[Tensor, Batch, Links]:
        """Copies of those rows, with up to that many cells. Each copy has other cells hidden."""
        copies = min(max(1, cells // self.stage.features.width // len(rows)), MOST_COPIES)
        links = self.links[rows].repeated(copies)
        rows = rows.repeat(copies)
        batch = self.dataset[rows]
        holes = _holes(~batch.seen, links, generator, runs)
        for column, level in self.shared:
            holes[:, column] = (uniform(generator, len(rows)) < 0.15)[links.groups[level]]
        return rows, spread_over_groups(batch.hide(holes), links, self.shared), links

    def _generator(self, *path: int) -> Generator:
        return private_generator(self.seed, *path, device=self.weights.device)


class _Examples(NamedTuple):
    """Rows with some cells hidden, and the network's inputs for them."""

    rows: Tensor
    hidden: Tensor
    cell_inputs: Tensor  # for one row's hidden features after another's
    row_inputs: Tensor
    starts: Tensor

    def batch(self, table: Batch, chosen: Tensor) -> Batch:
        counts = self.starts[chosen + 1] - self.starts[chosen]
        cells = (self.starts[chosen] - counts.cumsum(0) + counts).repeat_interleave(counts)
        cells = cells + torch.arange(len(cells), device=cells.device)
        inputs = self.cell_inputs[cells].float(), self.row_inputs[chosen].float()
        return replace(table[self.rows[chosen]].hide(self.hidden[chosen]), context=inputs)


def _holes(missing: Tensor, links: Links, generator: Generator, runs: float) -> Tensor:
    """Some of the table's own gaps at other times, scattered cells, and a few gaps of any length.

    Gaps that start together stay together, as when every sensor fails at once.
    """
    rows, columns = missing.shape
    places = torch.arange(rows, device=missing.device)
    moved = missing.roll(int(uniform(generator) * rows), 0)
    starts = links.nearest(~moved)[0].maximum(links.first[:, None] - 1) + 1
    kept = uniform(generator, rows)[starts] < runs * HIDDEN_SHARE / missing.float().mean().clamp(
        min=0.1
    )
    rates = 2 * HIDDEN_SHARE * uniform(generator, rows // 50 + 1).square()[places // 50, None]
    holes = (moved & kept) | (uniform(generator, rows, columns) < rates)
    for length in (1, 3, 12, 48):
        blocks = (places + length // 3) // length
        chance = uniform(generator, int(blocks[-1]) + 1, columns + 1)[blocks] / runs
        holes |= (chance[:, 1:] < 0.006) | (chance[:, :1] < 0.002)
    if int(links.series[-1]) >= UNITS:
        holes |= uniform(generator, int(links.series[-1]) + 1, columns)[links.series] < 0.02 * runs
    return holes


def _units(links: Links) -> Tensor:
    """For each row, its outermost group if those are many, or else its series or stretch."""
    if int(links.groups[0, -1]) + 1 >= UNITS // 3:
        return links.groups[0]
    places = torch.arange(len(links)) - links.first
    return (places % min(500, max(1, len(links) // UNITS)) == 0).cumsum(0) - 1


def _correlation(surprises: Tensor, holes: Tensor) -> Tensor:
    """Each pair's is from the rows where both are hidden, so the whole must be mended."""
    marks = holes.to(surprises)
    squares = surprises.square().T @ marks + 3
    correlation = (surprises.T @ surprises / (squares * squares.T).sqrt()).fill_diagonal_(1)
    strengths, axes = torch.linalg.eigh(correlation)
    covariance = axes * strengths.clamp(min=0.003) @ axes.T
    return covariance / covariance.diag().outer(covariance.diag()).sqrt()


def _hyperparameters(
    size: str, rows: Batch, links: Links, width: int, ordered: bool
) -> Hyperparameters:
    lengths = links.series.bincount()
    # Where few cells are seen, a long window is slow to fit and says little.
    large = size == "large"
    cells = int(WINDOW_CELLS[size] * min(1, 0.2 + float(rows.seen.float().mean())))
    window = min(128, window_length(lengths, width, cells), int(lengths[links.series].median()))
    if not ordered:  # so that each of a usual group's rows sees all the rest
        window = max(1, min(int(lengths[links.series].float().quantile(0.8)), 200 // width, 48))
    networks = LinkedSize(
        window=window, row_hidden=48 if large else 16, cell_hidden=64 if large else 24
    )
    seen = int(rows.seen.sum())
    many_groups = int(links.groups[0, -1]) + 1 >= UNITS // 3
    schedule = Schedule(
        steps=min(4500, max(500, seen // 80)) if large else 60 + seen // 50,
        batch_size=384 if large else 128,
        learning_rate=4e-3,
        stopping=EarlyStopping(tolerance=0.015 if large else math.inf),
    )
    return Hyperparameters(
        full=FullSettings(networks=networks, latent_dim=1),
        partial=PartialSettings(
            networks=networks,
            context_dim=1,
            flow_depth=1,
            flow_hidden=1,
            flow=(),
            rounds=min(MOST_ROUNDS, max(1, ROUND_CELLS // rows.seen.numel())),
        ),
        schedules={"partial": schedule},
        ensemble_size=5 if not large or (many_groups and rows.seen.numel() < ENSEMBLE_CELLS) else 1,
        weight_decay=0.1,
    )
