"""Where a table's stages start: at the Gaussian model of its rows, found in closed form."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from pyroimpute.batch import Batch
from pyroimpute.kinds.table.chain import ColumnNetworks, RowStructure
from pyroimpute.kinds.table.column_set import ColumnSet
from pyroimpute.kinds.table.families import Numbers
from pyroimpute.kinds.table.gaussian import GaussianFit, RowGaussian, with_holes_drawn
from pyroimpute.kinds.table.hyperparameters import TableSurvey
from pyroimpute.kinds.table.likelihood import RowLikelihood
from pyroimpute.kinds.table.networks import FullRowEncoder, PartialRowEncoder, RowDecoder
from pyroimpute.kinds.table.survey import (
    Components,
    Neighbours,
    blocks_of,
    latent_size,
    neighbours_of,
)
from pyroimpute.randomness import private_generator
from pyroimpute.stages import FullStage, PartialStage

SURVEYED_ROWS = 2500
SURVEYED_CELLS = 60_000  # the first steps need only the larger of these
MAX_COLUMN_NETWORKS = 300
MOST_SPENT = 0.05  # degrees of freedom for each row: past this, shrinkage spends fewer
EM_STEPS = (2, 5, 5, 8)  # between fresh fits of the factors
WIDE_EM_STEPS = (1, 1, 2, 2)
FITTED_ROWS = 20_000
SCREENED_ROWS = 4000


class Initialisation:
    """All is worked out on the CPU, and then copied to the stages."""

    def __init__(self, schema: ColumnSet, likelihood: RowLikelihood, rows: Batch) -> None:
        self.schema = schema
        self.likelihood = likelihood
        self.rows = rows
        self.row = likelihood.structure.features
        self.features = self.row(rows.values)
        self.known = self.row.marks(rows.seen)
        generator = private_generator(0)
        self.order = torch.randperm(len(rows), generator=generator)
        self.surveyed = self.order[: max(SURVEYED_ROWS, SURVEYED_CELLS // self.row.width)]
        features = self.features[self.surveyed]
        known = self.known[self.surveyed]
        self.latent_dim = latent_size(self.row, features, known, generator)
        self.blocks = blocks_of(self.row, features, known, self.latent_dim, generator)

    def survey(self) -> TableSurvey:
        survey = TableSurvey(
            rows=len(self.rows),
            columns=self.row.columns,
            features=self.row.width,
            latent_dim=self.latent_dim,
            blocks=self.blocks,
            long_labels=self.row.long_columns > 0,
        )
        if self.row.columns > MAX_COLUMN_NETWORKS:
            return survey
        found = self.neighbours
        rows = self.rows.seen.sum(0).clamp(min=1)
        crowding = float((found.gains.square().sum(1) / rows).median())
        return replace(survey, neighbours=found.features.shape[1], crowding=crowding)

    @cached_property
    def _pooled(self) -> Tensor:
        """Every row's features with draws in their holes."""
        features = self.features[self.surveyed]
        known = self.known[self.surveyed]
        means = (features * known).sum(0) / known.sum(0).clamp(min=1)
        slots = RowStructure(self.schema, self.blocks).slots
        generator = private_generator(1)
        gaussian = RowGaussian(slots, self.latent_dim).float()
        fit = GaussianFit(
            gaussian, self.row.owners, features.where(known, means)[None], known[None]
        )
        for steps in WIDE_EM_STEPS if self.blocks else EM_STEPS:
            components = Components.of(fit.features[0], self.row, self.latent_dim, generator)
            fit.run(components.encode, steps, 1, generator)
            if steps > 2 or self.blocks:
                fit.choose_shrinkage(components.encode)
        if len(features) < len(self.features):
            whole = with_holes_drawn(gaussian, self.features[None], self.known[None], generator)
            return whole[0]
        return fit.features[0][self.order.argsort()]

    def stage_one(self, stage: FullStage) -> Tensor:
        """Starts it at a factor model, so that it cannot collapse. Gives the rows, made whole."""
        features = self._pooled
        decoder = cast(RowDecoder, stage.decoder)
        count = min(stage.latent_dim, decoder.embed.out_features)
        components = Components.of(
            features[self.order[:FITTED_ROWS]], self.row, count, private_generator(2)
        )
        cast(FullRowEncoder, stage.encoder).start_at(components)
        decoder.start_at(components)
        return self._whole(features[None])

    @torch.no_grad()
    def stage_two(self, stage: PartialStage, samples: Tensor, seed: int) -> Tensor:
        """`samples` lists the rows that each member learns from. Gives each one's rows, whole."""
        encoder = cast(PartialRowEncoder, stage.encoder)
        ensemble_size = len(samples)
        pooled = self._pooled
        generator = private_generator(seed, 1)
        weights = torch.stack([each.bincount(minlength=len(pooled)) for each in samples]).float()
        some = self.order[:FITTED_ROWS].sort().values
        gaussian = copy.deepcopy(encoder.gaussian).cpu()
        features, known = (each.expand(ensemble_size, -1, -1) for each in (pooled, self.known))
        fit = GaussianFit(
            gaussian, self.row.owners, features[:, some], known[:, some], weights[:, some]
        )
        latents = cast(FullRowEncoder, copy.deepcopy(stage.full.encoder).cpu())
        fit.shrinkage = self._shrinkage(gaussian, latents)
        # Members must move their stand-ins too, or they would differ less than fresh fits do.
        steps = 8 if ensemble_size > 1 and not self.blocks else 3
        fit.run(latents.encode, steps, steps // 2 + 1, generator)
        encoder.gaussian.load_state_dict(gaussian.state_dict())
        self._choose_neighbours(stage)
        features = features.index_copy(1, some, fit.features)
        return self._whole(features).to(encoder.gaussian.mean.device)

    @torch.no_grad()
    def allow_for_fitting(self, stage: PartialStage) -> None:
        """Widens each number's spread, which was learnt from rows that its regression fitted."""
        decoder = cast(RowDecoder, stage.decoder)
        numbers = self.row.numbers
        if numbers and decoder.columns:
            spent = decoder.structure.slots.shape[1] / self.rows.seen[:, :numbers].sum(0)
            log_scales = cast(ColumnNetworks, decoder.columns[0]).head.bias[..., 0, 1]
            log_scales += spent.clamp(max=MOST_SPENT).log1p().to(log_scales) / 2

    def _shrinkage(self, gaussian: RowGaussian, latents: FullRowEncoder) -> float:
        """What suits this stage one, whose latent need not be the survey's."""
        features, known = (each[None, self.surveyed] for each in (self._pooled, self.known))
        fit = GaussianFit(gaussian, self.row.owners, features, known)
        fit.choose_shrinkage(latents.encode)
        return fit.shrinkage

    def _choose_neighbours(self, stage: PartialStage) -> None:
        if not (networks := cast(list[ColumnNetworks], cast(RowDecoder, stage.decoder).columns)):
            return
        found = self.neighbours
        parts = (each.split(self.likelihood.columns) for each in (found.features, found.gains))
        for network, neighbours, gains in zip(networks, *parts, strict=True):
            network.read(neighbours, gains)
        cast(PartialRowEncoder, stage.encoder).gains.copy_(found.column_gains)

    @cached_property
    def neighbours(self) -> Neighbours:
        some = self.order[:SCREENED_ROWS]
        return neighbours_of(self.row, self._pooled[some], self.known[some])

    def _whole(self, features: Tensor) -> Tensor:
        """(members * rows, columns): each hole holds the legal value nearest to its features."""
        flat = features.flatten(0, 1)
        cells = []
        if isinstance(numbers := self.likelihood.families[0], Numbers):
            cells.append(numbers.at_scores(flat[:, : numbers.columns].T).T)
        values = torch.cat([*cells, self.row.nearest_labels(flat)], 1)
        values = values.unflatten(0, features.shape[:2])
        return self.rows.values.where(self.rows.seen, values).flatten(0, 1)
